import type { Logger } from 'pino';
import { hasCode } from '../../schemas/errors.js';
import type { Layer } from '../extents/extents.js';
import type { Journal } from '../journal/journal.js';
import { SnapshotCache } from '../snapshots/cache.js';
import { layerOf, type LocalSnapshot, verify } from '../snapshots/local.js';
import type { Store } from '../snapshots/store.js';
import { copyStored, download, upload } from '../snapshots/transfer.js';

/** Holds the host's default template. No VM can have this name. */
export const TEMPLATE_HOLDER = '_template';

/** All that a restore needs, checked. For a template the two are the same. */
export interface Restorable {
  snapshot: LocalSnapshot;
  template: LocalSnapshot;
}

/** This host's snapshots. A copy stays on its disk for as long as some VM holds it. */
export class Snapshots {
  readonly #cache: SnapshotCache;
  readonly #store: Store;
  readonly #journal: Journal;
  readonly #log: Logger;
  /** Templates are large and never written, so each is looked at once in a worker's life. */
  readonly #templates = new Map<string, Promise<LocalSnapshot>>();

  private constructor(cache: SnapshotCache, store: Store, journal: Journal, log: Logger) {
    this.#cache = cache;
    this.#store = store;
    this.#journal = journal;
    this.#log = log;
  }

  static async open(folder: string, store: Store, journal: Journal, log: Logger): Promise<Snapshots> {
    return new Snapshots(await SnapshotCache.open(folder, journal.held()), store, journal, log);
  }

  async fetch(vm: string, digest: string, templateDigest: string, isStored: boolean): Promise<Restorable> {
    const template = await this.template(vm, templateDigest);
    if (digest === templateDigest) return { snapshot: template, template };
    this.#journal.hold(vm, digest);
    return { snapshot: await this.#cache.get(digest, isStored ? this.#store : undefined), template };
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

  async upload(digest: string): Promise<void> {
    await upload(await this.#cache.peek(digest), this.#store);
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
        this.#cache.removeUnless(digest, () => this.#journal.isHeld(digest)).catch(warn);
      }
    } catch (error) {
      warn(error);
    }
  }
}
