import { mkdir, mkdtemp, readdir, rename, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { Mutex } from 'async-mutex';
import { LRUCache } from 'lru-cache';
import { hasCode } from '../../../schemas/errors.js';
import { freeBytesIn, remove, sync } from '../extents/files.js';
import { isUnmodified, type LocalSnapshot, readLocal, verifyIfModified } from './local.js';
import { chunksOf, type Manifest, type PartName } from '../format/manifest.js';
import { linkSharedParts, replaceImageSymlinks, templatesIn } from './shared-parts.js';
import type { Store } from '../stores/store.js';
import { download } from '../stores/download.js';

/** An idle agent's manifest takes about 100 KiB of memory, and a few milliseconds to read. */
const RECENT_MANIFESTS = 64;

/** The snapshots on this host's disk, each in a folder named by its digest. */
export class SnapshotCache {
  /** One lock for each digest in use, so that a removal cannot delete files during a fetch. */
  readonly #locks = new Map<string, Mutex>();
  readonly #recent = new LRUCache<string, LocalSnapshot>({ max: RECENT_MANIFESTS });

  private constructor(private readonly root: string) {}

  /** Removes every entry that is not in `keep`, including any that a crash left half written. */
  static async open(root: string, keep: Set<string>): Promise<SnapshotCache> {
    await mkdir(root, { recursive: true, mode: 0o700 });
    for (const name of await readdir(root)) if (!keep.has(name)) await remove(join(root, name));
    return new SnapshotCache(root);
  }

  /** `fill` writes a snapshot into an empty folder. The snapshot enters the cache completely or not at all. */
  add(fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    return this.#insert(async (folder) => {
      const snapshot = await fill(folder);
      if (snapshot.manifest.parts.root) await replaceImageSymlinks(snapshot, await templatesIn(this.root));
      return snapshot;
    });
  }

  async #insert(fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    // An operator may delete the cache folder at any time.
    await mkdir(this.root, { recursive: true, mode: 0o700 });
    const partial = await mkdtemp(join(this.root, 'partial-'));
    try {
      const snapshot = await fill(partial);
      const folder = join(this.root, snapshot.digest);
      await remove(folder);
      await rename(partial, folder);
      await sync(this.root);
      return this.#remember({ ...snapshot, folder });
    } catch (error) {
      await remove(partial);
      throw error;
    }
  }

  /** The free space on the cache's disk. */
  freeBytes(): Promise<number> {
    return freeBytesIn(this.root).catch((error: unknown) => {
      // A cache folder that was deleted has nothing to remove, so it counts as having space.
      if (hasCode(error, 'ENOENT')) return Infinity;
      throw error;
    });
  }

  async has(digest: string): Promise<boolean> {
    return (await stat(join(this.root, digest)).catch(() => undefined)) !== undefined;
  }

  /** The disk space that each of a snapshot's files uses, by inode. Snapshots that share a file have the same inode. */
  async sizesOf(digest: string): Promise<Map<string, number>> {
    const folder = join(this.root, digest);
    const sizes = new Map<string, number>();
    for (const name of await readdir(folder).catch((): string[] => [])) {
      const found = await stat(join(folder, name), { bigint: true }).catch(() => undefined);
      // `stat` counts blocks of 512 bytes on every file system.
      if (found) sizes.set(String(found.ino), 512 * Number(found.blocks));
    }
    return sizes;
  }

  /** Returns the local copy, and verifies only its manifest. */
  peek(digest: string): Promise<LocalSnapshot> {
    return readLocal(join(this.root, digest), digest);
  }

  /** Returns a verified copy, without reading files that are unmodified. One that is missing or damaged here is fetched from `store`, if that is given. */
  get(digest: string, store: Store | undefined): Promise<LocalSnapshot> {
    return this.#withLock(digest, async () => {
      try {
        const known = this.#recent.get(digest);
        if (known && isUnmodified(known)) return known;
        const snapshot = await this.peek(digest);
        await verifyIfModified(snapshot);
        return this.#remember(snapshot);
      } catch (error) {
        if (!store || !hasCode(error, 'snapshot_damaged')) throw error;
        return this.#insert((folder) => this.#download(digest, store, folder));
      }
    });
  }

  /** Like `peek`, but it may answer from memory, even for a snapshot that has been removed. */
  async peekCached(digest: string): Promise<LocalSnapshot> {
    return this.#remember(this.#recent.get(digest) ?? (await this.peek(digest)));
  }

  /** `isWanted` is called only once the lock is held, so its answer is current. */
  removeUnless(digest: string, isWanted: () => boolean): Promise<void> {
    return this.#withLock(digest, async () => {
      if (isWanted()) return;
      await remove(join(this.root, digest));
    });
  }

  /** What another snapshot in the cache has too is linked, and not downloaded. */
  #download(digest: string, store: Store, folder: string): Promise<LocalSnapshot> {
    const provide = async (manifest: Manifest): Promise<PartName[]> =>
      manifest.parts.root ? linkSharedParts(manifest, folder, await templatesIn(this.root)) : [];
    return download(digest, store, folder, { provide, relativeOf: (manifest) => this.#relativeOf(manifest) });
  }

  /** The recent snapshot that has most of a manifest's chunks, such as the one that a VM is rolled back from. */
  #relativeOf(manifest: Manifest): LocalSnapshot | undefined {
    const wanted = new Set(chunksOf(manifest).map(({ digest }) => digest));
    const sharedBy = (other: LocalSnapshot): number =>
      chunksOf(other.manifest).filter(({ digest }) => wanted.has(digest)).length;
    return [...this.#recent.values()]
      .filter((other) => other.manifest.base === manifest.base)
      .map((other) => ({ other, shared: sharedBy(other) }))
      .sort((a, b) => b.shared - a.shared)
      .find(({ other, shared }) => shared > 0 && isUnmodified(other))?.other;
  }

  #remember(snapshot: LocalSnapshot): LocalSnapshot {
    this.#recent.set(snapshot.digest, snapshot);
    return snapshot;
  }

  async #withLock<T>(digest: string, work: () => Promise<T>): Promise<T> {
    const lock = this.#locks.get(digest) ?? new Mutex();
    this.#locks.set(digest, lock);
    try {
      return await lock.runExclusive(work);
    } finally {
      if (!lock.isLocked()) this.#locks.delete(digest);
    }
  }
}
