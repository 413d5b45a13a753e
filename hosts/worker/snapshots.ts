import type { Logger } from 'pino';
import { hasCode } from '../../schemas/errors.js';
import { isName } from '../../schemas/names.js';
import type { Machine, Pause } from '../drivers/driver.js';
import type { Layer } from '../extents/extents.js';
import type { Journal } from '../journal/journal.js';
import { SnapshotCache } from '../snapshots/cache.js';
import { layerOf, type LocalSnapshot, seal, verify } from '../snapshots/local.js';
import type { Manifest } from '../snapshots/manifest.js';
import { getAnywhere, manifestKey, type Store } from '../snapshots/store.js';
import { copyStored, download, fetchManifest, upload } from '../snapshots/transfer.js';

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
  readonly #cache: SnapshotCache;
  readonly #store: Store;
  readonly #journal: Journal;
  readonly #log: Logger;
  /** Templates are large and never written, so each is looked at once in a worker's life. */
  readonly #templates = new Map<string, Promise<LocalSnapshot>>();

  readonly #limitBytes: number;
  #resting: Promise<void> = Promise.resolve();
  readonly #toRest = new Set<string>();
  #isClosed = false;

  private constructor(cache: SnapshotCache, { store, journal, log, limitBytes }: Needs) {
    this.#limitBytes = limitBytes;
    this.#cache = cache;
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
    return (template ?? (await this.#cache.recall(digest).catch(() => fetchManifest(digest, this.#store))))
      .manifest;
  }

  isCached(digest: string): Promise<boolean> {
    return this.#cache.has(digest);
  }

  async isStored(digest: string): Promise<boolean> {
    return (await getAnywhere(this.#store, manifestKey(digest))) !== undefined;
  }

  async fetch(vm: string, digest: string, templateDigest: string, isStored: boolean): Promise<Restorable> {
    const template = await this.template(vm, templateDigest);
    if (digest === templateDigest) return { snapshot: template, template };
    this.#journal.hold(vm, digest);
    return { snapshot: await this.#cache.get(digest, isStored ? this.#store : undefined), template };
  }

  /** Like `fetch`, but only from the cache, and it does not wait for the check. */
  async glance(vm: string, digest: string, templateDigest: string): Promise<Unchecked | undefined> {
    if (digest === templateDigest) return undefined;
    const template = await this.template(vm, templateDigest);
    this.#journal.hold(vm, digest);
    const found = await this.#cache.glance(digest);
    return found && { ...found, template };
  }

  /** Only the disk is checked, so damage to the memory does not matter. A download goes into `scratch`. */
  async fetchDisk(vm: string, digest: string, scratch: string): Promise<Layer> {
    this.#journal.hold(vm, digest);
    try {
      const snapshot = await this.#cache.peek(digest);
      await verify(snapshot, 'disk');
      return layerOf(snapshot, 'disk');
    } catch (error) {
      if (!hasCode(error, 'snapshot_damaged')) throw error;
      return layerOf(await download(digest, this.#store, scratch, 'disk'), 'disk');
    }
  }

  template(holder: string, digest: string): Promise<LocalSnapshot> {
    this.#journal.hold(holder, digest);
    let template = this.#templates.get(digest);
    if (!template) {
      template = this.#cache.get(digest, this.#store);
      this.#templates.set(digest, template);
      template.catch(() => {
        this.distrust(digest);
      });
    }
    return template;
  }

  /** Has the template checked again at its next use. */
  distrust(templateDigest: string): void {
    this.#templates.delete(templateDigest);
  }

  async importTemplate(digest: string, from: Store): Promise<void> {
    this.#journal.hold(TEMPLATE_HOLDER, digest);
    const template = await this.#cache.get(digest, from);
    await copyStored(digest, from, this.#store);
    this.#templates.set(digest, Promise.resolve(template));
  }

  add(vm: string, fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    return this.#cache.add(async (folder) => {
      const snapshot = await fill(folder);
      this.#journal.hold(vm, snapshot.digest);
      return snapshot;
    });
  }

  /** Of a machine that was restored on `template`. Gives the digest. */
  async capture(vm: string, template: LocalSnapshot, machine: Machine, pause: Pause): Promise<string> {
    const { shape, guest } = template.manifest;
    const { digest } = await this.add(vm, async (folder) => {
      const { memory, disk } = await machine.capture(folder, pause);
      const description = { base: template.digest, platform: machine.platform, shape, guest };
      return seal(folder, description, { devices: 'whole', memory: memory.extents, disk: disk.extents });
    });
    return digest;
  }

  /** For a VM that this host has let go. Its copies stay until newer ones need the room. */
  rest(vm: string): void {
    this.#toRest.add(vm);
    this.#resting = this.#resting
      .then(() => this.#trim(vm))
      .catch((error: unknown) => {
        this.#log.warn({ err: error, vm }, 'The cache could not be kept to its limit.');
      });
  }

  /** For a VM that this host has claimed. */
  rouse(vm: string): void {
    this.#toRest.delete(vm);
    try {
      this.#journal.rouse(vm);
    } catch (error) {
      this.#log.warn({ err: error, vm }, 'The journal cannot be written.');
    }
  }

  /** For the VMs that other hosts took while this one was away. */
  restAllBut(owned: string[]): Promise<void> {
    for (const vm of owned) this.rouse(vm);
    for (const vm of this.#journal.activeHolders()) if (isName(vm) && !owned.includes(vm)) this.rest(vm);
    return this.#resting;
  }

  /** The journal is not asked again. What still waits to be removed is left for the next start. */
  async close(): Promise<void> {
    await this.#resting;
    this.#isClosed = true;
  }

  async #trim(vm: string): Promise<void> {
    const journal = this.#journal;
    for (const digest of journal.unmeasured(vm)) journal.setSize(digest, await this.#cache.bytesOf(digest));
    if (this.#toRest.delete(vm)) journal.rest(vm);
    for (let oldest; journal.cachedBytes > this.#limitBytes && (oldest = journal.takeOldestResting());)
      this.keepOnly(oldest, []);
  }

  async upload(digest: string, options?: { isAwaited: boolean }): Promise<void> {
    await upload(await this.#cache.peek(digest), this.#store, options);
  }

  /** Lets go of the VM's other snapshots. Whatever fails here is only space, which the next start frees. */
  keepOnly(vm: string, digests: (string | undefined)[]): void {
    const warn = (error: unknown): void => {
      this.#log.warn({ err: error, vm }, 'A snapshot that is no longer needed could not be removed.');
    };
    try {
      for (const digest of this.#journal.heldBy(vm).filter((held) => !digests.includes(held))) {
        this.#journal.release(vm, digest);
        if (!this.#journal.isHeld(digest)) this.distrust(digest);
        this.#cache.removeUnless(digest, () => this.#isClosed || this.#journal.isHeld(digest)).catch(warn);
      }
    } catch (error) {
      warn(error);
    }
  }
}
