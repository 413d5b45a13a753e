import type { Logger } from 'pino';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import type { Machine, Pause } from '../../drivers/driver.js';
import type { Layer } from '../../snapshots/extents/extents.js';
import type { Journal } from '../database/host-database.js';
import { SnapshotCache } from '../../snapshots/cache/cache.js';
import { hasAllFiles, layerOf, type LocalSnapshot, seal, verify } from '../../snapshots/cache/local.js';
import type { Manifest } from '../../snapshots/format/manifest.js';
import { getAnywhere, manifestKey, type Store } from '../../snapshots/stores/store.js';
import { copyStored, download, fetchManifest, upload } from '../../snapshots/stores/transfer.js';
import { SpareCopies } from './spare-copies.js';

/** Holds the host's default template. No VM can have this name. */
export const TEMPLATE_HOLDER = '_template';

/** All that a restore needs. For a template the two are the same. */
export interface Restorable {
  snapshot: LocalSnapshot;
  template: LocalSnapshot;
}

/** No code of the agent's may run from it until `isSound` has come true. */
type Unchecked = Restorable & { isSound: Promise<boolean> };

interface Needs {
  store: Store;
  journal: Journal;
  log: Logger;
  /** For the copies of VMs that this host does not own. */
  limitBytes: number;
}

/** This host's snapshots. A copy stays on its disk for as long as some VM holds it. */
export class Snapshots {
  readonly #store: Store;
  readonly #journal: Journal;
  readonly #log: Logger;
  /** Templates are large and never written, so each is checked once in a worker's life. */
  readonly #templates = new Map<string, Promise<LocalSnapshot>>();
  readonly #spare: SpareCopies;
  #isClosed = false;

  private constructor(
    private readonly cache: SnapshotCache,
    { store, journal, log, limitBytes }: Needs,
  ) {
    const drop = (holder: string): Promise<void> => this.#release(holder, []);
    this.#spare = new SpareCopies({ cache, journal, log, limitBytes, drop });
    this.#store = store;
    this.#journal = journal;
    this.#log = log;
  }

  static async open(folder: string, needs: Needs): Promise<Snapshots> {
    return new Snapshots(await SnapshotCache.open(folder, needs.journal.held()), needs);
  }

  /** Downloads nothing else. */
  async manifest(digest: string): Promise<Manifest> {
    const template = await this.#templates.get(digest)?.catch(() => undefined);
    return (template ?? (await this.cache.recall(digest).catch(() => fetchManifest(digest, this.#store))))
      .manifest;
  }

  isCached(digest: string): Promise<boolean> {
    return this.cache.has(digest);
  }

  async isStored(digest: string): Promise<boolean> {
    return (await getAnywhere(this.#store, manifestKey(digest))) !== undefined;
  }

  async fetch(vm: string, digest: string, templateDigest: string, isStored: boolean): Promise<Restorable> {
    const template = await this.template(vm, templateDigest);
    if (digest === templateDigest) return { snapshot: template, template };
    this.#journal.hold(vm, digest);
    return { snapshot: await this.#get(digest, isStored ? this.#store : undefined), template };
  }

  /** Like `fetch`, but only from the cache, and it does not wait for the check. */
  async glance(vm: string, digest: string, templateDigest: string): Promise<Unchecked | undefined> {
    if (digest === templateDigest) return undefined;
    const template = await this.template(vm, templateDigest);
    this.#journal.hold(vm, digest);
    const found = await this.cache.glance(digest);
    return found && { ...found, template };
  }

  /** Only the disk is checked, so damage to the memory does not matter. A download goes into `scratch`. */
  async fetchDisk(vm: string, digest: string, scratch: string): Promise<Layer> {
    this.#journal.hold(vm, digest);
    try {
      const snapshot = await this.cache.peek(digest);
      await verify(snapshot, 'disk');
      return layerOf(snapshot, 'disk');
    } catch (error) {
      if (!hasCode(error, 'snapshot_damaged')) throw error;
      return layerOf(await download(digest, this.#store, scratch, { only: 'disk' }), 'disk');
    }
  }

  async template(holder: string, digest: string): Promise<LocalSnapshot> {
    this.#journal.hold(holder, digest);
    const known = this.#templates.get(digest);
    if (known) {
      const template = await known;
      if (await hasAllFiles(template)) return template;
      // Others may have found it gone at the same time.
      if (this.#templates.get(digest) !== known) return this.template(holder, digest);
    }
    const template = this.#get(digest, this.#store);
    this.#templates.set(digest, template);
    template.catch(() => {
      this.distrust(digest);
    });
    return template;
  }

  /** A download gets a second try if the cache was removed under it, or if spare copies could make room for it. */
  async #get(digest: string, from: Store | undefined): Promise<LocalSnapshot> {
    try {
      return await this.cache.get(digest, from).catch(async (error: unknown) => {
        if (!hasCode(error, 'ENOENT') && !(await this.#makeRoomAfter(error))) throw error;
        return this.cache.get(digest, from);
      });
    } catch (error) {
      const typed = toTorporError(error);
      if (typed.code !== 'internal') throw typed;
      const message = `The host's cache cannot be used (${typed.message}). Check that its data folder is mounted and writable.`;
      throw new TorporError('machine_failed', message, { cause: error });
    }
  }

  async #makeRoomAfter(error: unknown): Promise<boolean> {
    return toTorporError(error).code === 'disk_full' && (await this.#spare.dropAll());
  }

  /** Has the template checked again at its next use. */
  distrust(templateDigest: string): void {
    this.#templates.delete(templateDigest);
  }

  async importTemplate(digest: string, from: Store): Promise<void> {
    this.#journal.hold(TEMPLATE_HOLDER, digest);
    const template = await this.#get(digest, from);
    await copyStored(digest, from, this.#store);
    this.#templates.set(digest, Promise.resolve(template));
  }

  async add(vm: string, fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    try {
      return await this.cache.add(async (folder) => {
        const snapshot = await fill(folder);
        this.#journal.hold(vm, snapshot.digest);
        return snapshot;
      });
    } catch (error) {
      await this.#makeRoomAfter(error);
      throw error;
    }
  }

  /** Of a machine that was restored on `template`. Gives the digest. */
  async capture(
    vm: string,
    template: Omit<LocalSnapshot, 'folder'>,
    machine: Machine,
    pause: Pause,
  ): Promise<string> {
    const { shape, guest } = template.manifest;
    const { digest } = await this.add(vm, async (folder) => {
      const { memory, disk } = await machine.capture(folder, pause);
      const description = { base: template.digest, platform: machine.platform, shape, guest };
      return seal(folder, description, { devices: 'whole', memory: memory.extents, disk: disk.extents });
    });
    return digest;
  }

  /** For a VM that this host has let go. Its copies stay for as long as the disk has room to spare. */
  rest(vm: string): void {
    void this.#spare.rest(vm);
  }

  /** For a VM that this host has claimed. */
  rouse(vm: string): void {
    this.#spare.rouse(vm);
  }

  /** For the VMs that other hosts took while this one was away, and for a build that a crash ended. */
  async restAllBut(owned: string[]): Promise<void> {
    for (const vm of owned) this.rouse(vm);
    this.#spare.start();
    const left = this.#journal
      .activeHolders()
      .filter((name) => name !== TEMPLATE_HOLDER && !owned.includes(name));
    await Promise.all(left.map((holder) => this.#spare.rest(holder)));
  }

  /** The journal is not asked again. What still waits to be removed is left for the next start. */
  async close(): Promise<void> {
    await this.#spare.close();
    this.#isClosed = true;
  }

  async upload(digest: string, options?: { isAwaited: boolean }): Promise<void> {
    await upload(await this.cache.peek(digest), this.#store, options);
  }

  /** Lets go of the VM's other snapshots. Whatever fails here is only space, which the next start frees. */
  keepOnly(vm: string, digests: (string | undefined)[]): void {
    void this.#release(vm, digests);
  }

  async #release(vm: string, kept: (string | undefined)[]): Promise<void> {
    const warn = (error: unknown): void => {
      this.#log.warn({ err: error, vm }, 'A snapshot that is no longer needed could not be removed.');
    };
    const removals: Promise<void>[] = [];
    try {
      for (const digest of this.#journal.heldBy(vm).filter((held) => !kept.includes(held))) {
        this.#journal.release(vm, digest);
        if (!this.#journal.isHeld(digest)) this.distrust(digest);
        const isWanted = (): boolean => this.#isClosed || this.#journal.isHeld(digest);
        removals.push(this.cache.removeUnless(digest, isWanted).catch(warn));
      }
    } catch (error) {
      warn(error);
    }
    await Promise.all(removals);
  }
}
