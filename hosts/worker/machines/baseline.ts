// A machine's latest snapshot, from which its next capture takes all that has not changed. The machine's folder has its
// own links to that snapshot's files, so a capture needs nothing from the cache, and an adopting worker finds them.
import { mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import type { Machine, PauseHooks } from '../../drivers/driver.js';
import {
  fileNamesOf,
  isSound,
  isUnmodified,
  linkInto,
  type LocalSnapshot,
  readLocal,
  verifyIfModified,
} from '../../snapshots/cache/local.js';
import { sealChanges, type SnapshotMetadata } from '../../snapshots/cache/seal.js';
import { inodeOf, isStamped, remove } from '../../snapshots/extents/files.js';
import { savedStateOf } from './restorable.js';

const FOLDER_PREFIX = 'snapshot-';

export class Baseline {
  /** Undefined until the folder has been looked at. Null if it has none, so that the next capture is a complete one. */
  #snapshot: LocalSnapshot | null | undefined;
  /** The change of the baseline that is in progress. It never rejects. */
  #changing: Promise<void> = Promise.resolve();

  constructor(
    private readonly machine: Machine,
    /** Is called when a file that the guest runs on turns out to be damaged. */
    private readonly onDamage: (reason: string) => void,
  ) {}

  /** Resolves once nothing is at work in the machine's folder. */
  get settled(): Promise<void> {
    return this.#changing;
  }

  /** Call with the snapshot that the machine was loaded from. The links are made in the background. */
  setLoaded(snapshot: LocalSnapshot): void {
    this.#change(() => this.#replace(snapshot));
  }

  /** Call with the snapshot that the latest capture has become. The links are made in the background. */
  setCaptured(snapshot: LocalSnapshot): void {
    this.#change(async () => {
      await this.#replace(snapshot);
      // Only now may the machine forget its changes, as no worker can find the older baseline any longer.
      await this.machine.keep(savedStateOf(snapshot));
    });
  }

  /** Captures the machine as a snapshot in `folder`. */
  async capture(folder: string, metadata: SnapshotMetadata, hooks: PauseHooks): Promise<LocalSnapshot> {
    const previous = await this.#sound();
    const changes = await this.machine.capture(folder, previous && savedStateOf(previous), hooks);
    return sealChanges(folder, metadata, previous, changes);
  }

  /** Makes a snapshot of only the disk of a guest that has ended. `sameAs` names a snapshot that has the same disk. */
  async captureDisk(
    folder: string,
    metadata: SnapshotMetadata,
  ): Promise<{ snapshot: LocalSnapshot; sameAs: string | undefined }> {
    const previous = await this.#sound();
    const disk = await this.machine.saveDisk(folder, previous && savedStateOf(previous));
    const sameAs = disk.moves.length + disk.reverted.length === 0 ? previous?.digest : undefined;
    return { snapshot: await sealChanges(folder, metadata, previous, { disk }), sameAs };
  }

  /** The baseline, unless it is missing or damaged. Throws if the damage is in the guest too. */
  async #sound(): Promise<LocalSnapshot | undefined> {
    await this.#changing;
    if (this.#snapshot === undefined) this.#snapshot = await this.#find();
    const snapshot = this.#snapshot;
    if (!snapshot) return undefined;
    if (await isSound(verifyIfModified(snapshot))) return snapshot;
    for (const file of fileNamesOf(snapshot).map((name) => join(snapshot.folder, name))) {
      const inode = isStamped(file) ? undefined : await inodeOf(file).catch(() => undefined);
      if (inode === undefined || !(await this.machine.readsFrom(inode))) continue;
      const reason = 'a file on the host that it runs on was damaged';
      this.onDamage(reason);
      throw new TorporError('machine_failed', `The VM cannot be captured, as ${reason}.`);
    }
    return undefined;
  }

  /** A worker that died may have left two, of which one may lack files. Any that is whole will do. */
  async #find(): Promise<LocalSnapshot | null> {
    const found: LocalSnapshot[] = [];
    for (const name of await this.#folderNames()) {
      const folder = join(this.machine.folder, name);
      const snapshot = await readLocal(folder, name.slice(FOLDER_PREFIX.length)).catch(() => undefined);
      if (snapshot) found.push(snapshot);
    }
    return found.find(isUnmodified) ?? found[0] ?? null;
  }

  async #replace(snapshot: LocalSnapshot): Promise<void> {
    const older = await this.#folderNames();
    const folder = join(this.machine.folder, FOLDER_PREFIX + snapshot.digest);
    await mkdir(folder, { mode: 0o700 });
    const linked = await linkInto(folder, snapshot);
    for (const name of older) await remove(join(this.machine.folder, name));
    this.#snapshot = linked;
  }

  async #folderNames(): Promise<string[]> {
    return (await readdir(this.machine.folder)).filter((name) => name.startsWith(FOLDER_PREFIX));
  }

  /** A failure, as on a full disk, leaves the older baseline or none. The next capture is then only slower. */
  #change(work: () => Promise<void>): void {
    this.#changing = this.#changing.then(work).catch(() => undefined);
  }
}
