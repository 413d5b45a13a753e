import type { Logger } from 'pino';
import { hasCode, TorporError, toTorporError } from '../../../schemas/errors.js';
import type { PauseHooks } from '../../drivers/driver.js';
import { SnapshotCache } from '../../snapshots/cache/cache.js';
import { isUnmodified, layersOf, type LocalSnapshot, verify } from '../../snapshots/cache/local.js';
import type { Layer } from '../../snapshots/extents/layers.js';
import type { Manifest } from '../../snapshots/format/manifest.js';
import { download } from '../../snapshots/stores/download.js';
import { getAnywhere, manifestKey, type Store } from '../../snapshots/stores/store.js';
import { copyStored, fetchManifest } from '../../snapshots/stores/transfer.js';
import { upload } from '../../snapshots/stores/upload.js';
import type { HostDatabase } from '../database/host-database.js';
import type { Guest } from '../machines/guest.js';
import type { Restorable } from '../machines/restorable.js';
import { CacheEvictor } from './cache-evictor.js';

/** The holder of the host's default template. No VM can have this name. */
export const TEMPLATE_HOLDER = '_template';

export interface UploadOptions {
  /** Someone is waiting for the upload. */
  isAwaited?: boolean;
  /** The digest of the VM's stored snapshot, whose chunks need not be sent again. */
  previous?: string | Promise<string | undefined> | undefined;
}

interface SnapshotsDeps {
  store: Store;
  database: HostDatabase;
  log: Logger;
  /** The cache size above which spare copies are evicted. */
  limitBytes: number;
}

/** This host's snapshot cache, in front of the store. A copy stays on disk for as long as some VM holds it. */
export class Snapshots {
  /** The templates that have been fetched and verified. They are few, and needed by every restore. */
  readonly #templates = new Map<string, Promise<LocalSnapshot>>();
  /** The uploads in progress, by digest. A parent and its forks share one. */
  readonly #uploads = new Map<string, Promise<void>>();
  readonly #evictor: CacheEvictor;
  #isClosed = false;

  private constructor(
    private readonly cache: SnapshotCache,
    private readonly deps: SnapshotsDeps,
  ) {
    this.#evictor = new CacheEvictor({ ...deps, cache, drop: (holder) => this.#release(holder, []) });
  }

  static async open(folder: string, deps: SnapshotsDeps): Promise<Snapshots> {
    return new Snapshots(await SnapshotCache.open(folder, deps.database.heldDigests()), deps);
  }

  /** Reads a snapshot's manifest without downloading its data. */
  async manifest(digest: string): Promise<Manifest> {
    const template = await this.#templates.get(digest)?.catch(() => undefined);
    if (template) return template.manifest;
    return (await this.cache.peekCached(digest).catch(() => fetchManifest(digest, this.deps.store))).manifest;
  }

  isCached(digest: string): Promise<boolean> {
    return this.cache.has(digest);
  }

  async isStored(digest: string): Promise<boolean> {
    return (await getAnywhere(this.deps.store, manifestKey(digest))) !== undefined;
  }

  /** Holds and verifies a snapshot and its template. Downloads either if missing, the snapshot only if `isStored`. */
  async fetch(vm: string, digest: string, templateDigest: string, isStored: boolean): Promise<Restorable> {
    const template = await this.template(vm, templateDigest);
    if (digest === templateDigest) return { snapshot: template, template };
    this.deps.database.hold(vm, digest);
    return { snapshot: await this.#getOrDownload(digest, isStored ? this.deps.store : undefined), template };
  }

  /** Whether the VM holds its snapshot and template on this host, so that `fetch` takes no new hold. */
  isAtHand(vm: string, digest: string, templateDigest: string): boolean {
    const held = this.deps.database.heldBy(vm);
    return held.includes(digest) && held.includes(templateDigest) && this.#templates.has(templateDigest);
  }

  /** Fetches and verifies only the disk, so damage to the memory does not matter. A download goes into `scratch`. */
  async fetchDisk(vm: string, digest: string, scratch: string): Promise<Layer[]> {
    this.deps.database.hold(vm, digest);
    try {
      const snapshot = await this.cache.peek(digest);
      await verify(snapshot, 'disk');
      return layersOf(snapshot, 'disk');
    } catch (error) {
      if (!hasCode(error, 'snapshot_damaged')) throw error;
      return layersOf(await download(digest, this.deps.store, scratch, { only: 'disk' }), 'disk');
    }
  }

  /** Holds the template in the cache for `holder`, and downloads it if it is missing. */
  async template(holder: string, digest: string): Promise<LocalSnapshot> {
    this.deps.database.hold(holder, digest);
    const known = this.#templates.get(digest);
    if (known) {
      const template = await known;
      if (isUnmodified(template)) return template;
      // Another caller may have found the files missing or modified too, and begun the download.
      if (this.#templates.get(digest) !== known) return this.template(holder, digest);
    }
    const template = this.#getOrDownload(digest, this.deps.store);
    this.#templates.set(digest, template);
    template.catch(() => this.#templates.delete(digest));
    return template;
  }

  /** A download gets a second try if the cache was removed under it, or if evicting spare copies frees space. */
  async #getOrDownload(digest: string, from: Store | undefined): Promise<LocalSnapshot> {
    try {
      return await this.cache.get(digest, from).catch(async (error: unknown) => {
        if (!hasCode(error, 'ENOENT') && !(await this.#dropSparesIfDiskFull(error))) throw error;
        return this.cache.get(digest, from);
      });
    } catch (error) {
      const typed = toTorporError(error);
      if (typed.code !== 'internal') throw typed;
      const message = `The host's cache cannot be used (${typed.message}). Check that its data folder is mounted and writable.`;
      throw new TorporError('machine_failed', message, { cause: error });
    }
  }

  async #dropSparesIfDiskFull(error: unknown): Promise<boolean> {
    return toTorporError(error).code === 'disk_full' && (await this.#evictor.dropAll());
  }

  async importTemplate(digest: string, from: Store): Promise<void> {
    this.deps.database.hold(TEMPLATE_HOLDER, digest);
    const template = await this.#getOrDownload(digest, from);
    await copyStored(digest, from, this.deps.store);
    this.#templates.set(digest, Promise.resolve(template));
  }

  /** Caches the snapshot that `fill` writes into a new folder, and holds it for `vm`. */
  async add(vm: string, fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    try {
      return await this.cache.add(async (folder) => {
        const snapshot = await fill(folder);
        this.deps.database.hold(vm, snapshot.digest);
        return snapshot;
      });
    } catch (error) {
      await this.#dropSparesIfDiskFull(error);
      throw error;
    }
  }

  /** Captures a machine that was restored on `template`, and returns the new snapshot's digest. */
  async capture(
    vm: string,
    template: Pick<LocalSnapshot, 'digest' | 'manifest'>,
    { machine, baseline }: Pick<Guest, 'machine' | 'baseline'>,
    pause: PauseHooks,
  ): Promise<string> {
    const { shape, guest } = template.manifest;
    const metadata = { base: template.digest, platform: machine.platform, shape, guest };
    const snapshot = await this.add(vm, (folder) => baseline.capture(folder, metadata, pause));
    baseline.setCaptured(snapshot);
    return snapshot.digest;
  }

  /** Call when this host has released the VM. Its copies stay for as long as the disk has space to spare. */
  markSpare(vm: string): void {
    void this.#evictor.markSpare(vm);
  }

  /** Call when this host has claimed the VM. Its copies are then never evicted. */
  markInUse(vm: string): void {
    this.#evictor.markInUse(vm);
  }

  /** Starts eviction, and marks as spare the VMs that other hosts took meanwhile and any build that crashed. */
  async markSpareExcept(owned: string[]): Promise<void> {
    for (const vm of owned) this.markInUse(vm);
    this.#evictor.start();
    const isAbandoned = (holder: string): boolean => holder !== TEMPLATE_HOLDER && !owned.includes(holder);
    const abandoned = this.deps.database.holdersInUse().filter(isAbandoned);
    await Promise.all(abandoned.map((holder) => this.#evictor.markSpare(holder)));
  }

  /** The database is not used after this. Pending removals are left for the next start. */
  async close(): Promise<void> {
    await this.#evictor.close();
    this.#isClosed = true;
  }

  /** Joins an upload of the same snapshot if one is in progress. */
  upload(digest: string, options: UploadOptions = {}): Promise<void> {
    const work =
      this.#uploads.get(digest) ?? this.#upload(digest, options).finally(() => this.#uploads.delete(digest));
    this.#uploads.set(digest, work);
    return work;
  }

  async #upload(digest: string, { isAwaited = false, previous }: UploadOptions): Promise<void> {
    const stored = await this.#storedManifest(await previous);
    await upload(await this.cache.get(digest, undefined), this.deps.store, { isAwaited, previous: stored });
  }

  /** Undefined if the store lacks it, as when the store was lost and begun afresh. */
  async #storedManifest(digest: string | undefined): Promise<Manifest | undefined> {
    if (digest === undefined || !(await this.deps.store.has(manifestKey(digest)))) return undefined;
    return this.manifest(digest).catch((error: unknown) => {
      if (!hasCode(error, 'snapshot_damaged')) throw error;
      return undefined;
    });
  }

  /** Releases the VM's other snapshots, and deletes any that nobody holds. A failure wastes space until a restart. */
  keepOnly(vm: string, digests: (string | undefined)[]): void {
    void this.#release(vm, digests);
  }

  async #release(vm: string, kept: (string | undefined)[]): Promise<void> {
    const warn = (error: unknown): void => {
      this.deps.log.warn({ err: error, vm }, 'A snapshot that is no longer needed could not be removed.');
    };
    const removals: Promise<void>[] = [];
    try {
      for (const digest of this.deps.database.heldBy(vm).filter((held) => !kept.includes(held))) {
        this.deps.database.release(vm, digest);
        if (!this.deps.database.isHeld(digest)) this.#templates.delete(digest);
        const isWanted = (): boolean => this.#isClosed || this.deps.database.isHeld(digest);
        removals.push(this.cache.removeUnless(digest, isWanted).catch(warn));
      }
    } catch (error) {
      warn(error);
    }
    await Promise.all(removals);
  }
}
