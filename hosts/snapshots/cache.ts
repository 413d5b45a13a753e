import { mkdir, mkdtemp, readdir, rename, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../schemas/errors.js';
import { remove, sync } from '../extents/files.js';
import { isUntouched, type LocalSnapshot, readLocal, verify } from './local.js';
import type { Store } from './store.js';
import { download } from './transfer.js';

/** The snapshots on this host's disk, each in a folder named by its digest. */
export class SnapshotCache {
  readonly #root: string;
  /** Work on one digest takes turns, so that a removal cannot pull files from under a fetch. */
  readonly #turns = new Map<string, Promise<unknown>>();

  private constructor(root: string) {
    this.#root = root;
  }

  /** Removes all but `keep`, and with it whatever a crash left half made. */
  static async open(root: string, keep: Set<string>): Promise<SnapshotCache> {
    await mkdir(root, { recursive: true, mode: 0o700 });
    for (const name of await readdir(root)) if (!keep.has(name)) await remove(join(root, name));
    return new SnapshotCache(root);
  }

  /** `fill` makes a snapshot in an empty folder. It enters the cache whole or not at all. */
  async add(fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    const partial = await mkdtemp(join(this.#root, 'partial-'));
    try {
      const snapshot = await fill(partial);
      const folder = join(this.#root, snapshot.digest);
      await remove(folder);
      await rename(partial, folder);
      await sync(this.#root);
      return { ...snapshot, folder };
    } catch (error) {
      await remove(partial);
      throw error;
    }
  }

  async has(digest: string): Promise<boolean> {
    return (await stat(join(this.#root, digest)).catch(() => undefined)) !== undefined;
  }

  /** What it takes on the disk. */
  async bytesOf(digest: string): Promise<number> {
    const folder = join(this.#root, digest);
    let bytes = 0;
    for (const name of await readdir(folder).catch(() => []))
      bytes += 512 * ((await stat(join(folder, name)).catch(() => undefined))?.blocks ?? 0);
    return bytes;
  }

  /** The local copy, unchecked but for its manifest. */
  peek(digest: string): Promise<LocalSnapshot> {
    return readLocal(join(this.#root, digest), digest);
  }

  /** A checked copy. One that is missing or damaged here is fetched from `store`, if that is given. */
  get(digest: string, store: Store | undefined): Promise<LocalSnapshot> {
    return this.#inTurn(digest, async () => {
      try {
        const snapshot = await this.peek(digest);
        // A template has hundreds of megabytes, and hashing them would hold up every start of a host.
        if (snapshot.manifest.base !== null || !(await isUntouched(snapshot))) await verify(snapshot);
        return snapshot;
      } catch (error) {
        if (!store || !hasCode(error, 'snapshot_damaged')) throw error;
        return this.add((folder) => download(digest, store, folder));
      }
    });
  }

  /** `wanted` is asked when the removal's turn has come. */
  removeUnless(digest: string, wanted: () => boolean): Promise<void> {
    return this.#inTurn(digest, async () => {
      if (!wanted()) await remove(join(this.#root, digest));
    });
  }

  async #inTurn<T>(digest: string, work: () => Promise<T>): Promise<T> {
    const turn = (this.#turns.get(digest) ?? Promise.resolve()).then(work, work);
    this.#turns.set(digest, turn);
    try {
      return await turn;
    } finally {
      if (this.#turns.get(digest) === turn) this.#turns.delete(digest);
    }
  }
}
