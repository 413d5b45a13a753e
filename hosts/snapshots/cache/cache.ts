import { mkdir, mkdtemp, readdir, rename, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { Mutex } from 'async-mutex';
import { LRUCache } from 'lru-cache';
import { hasCode } from '../../../schemas/errors.js';
import { freeBytesIn, remove, sync } from '../extents/files.js';
import { isUnmodified, type LocalSnapshot, readLocal, verify } from './local.js';
import type { Manifest, PartName } from '../format/manifest.js';
import { borrowedParts, linkSharedParts, replaceImageSymlinks, templatesIn } from './shared-parts.js';
import type { Store } from '../stores/store.js';
import { download } from '../stores/transfer.js';

/** An idle agent's manifest takes about 100 KiB of memory, and a few milliseconds to read. */
const RECENT_MANIFESTS = 64;

/** Stands for one set of files under a digest, so that a check can tell whether they were replaced meanwhile. */
interface Copy {
  /** The verification in progress. Forks that start together from one snapshot share it. */
  verification?: Promise<boolean> | undefined;
}

/** The snapshots on this host's disk, each in a folder named by its digest. */
export class SnapshotCache {
  /** One lock for each digest in use, so that a removal cannot delete files during a fetch. */
  readonly #locks = new Map<string, Mutex>();
  readonly #recent = new LRUCache<string, LocalSnapshot>({ max: RECENT_MANIFESTS });
  /** The copies that have been handed out unverified. One that is removed or replaced loses its entry. */
  readonly #copies = new Map<string, Copy>();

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
      this.#copies.delete(snapshot.digest);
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

  /** The disk space that a snapshot uses. A file that templates share counts for the oldest of them. */
  async bytesOf(digest: string): Promise<number> {
    const folder = join(this.root, digest);
    const names = await readdir(folder).catch((): string[] => []);
    const templates = names.includes('root') ? await templatesIn(this.root) : [];
    const template = templates.find((found) => found.digest === digest);
    const borrowed = template ? await borrowedParts(template, templates) : [];
    let bytes = 0;
    for (const name of names.filter((part) => !borrowed.includes(part)))
      // `stat` counts blocks of 512 bytes on every file system.
      bytes += 512 * ((await stat(join(folder, name)).catch(() => undefined))?.blocks ?? 0);
    return bytes;
  }

  /** Returns the local copy, and verifies only its manifest. */
  peek(digest: string): Promise<LocalSnapshot> {
    return readLocal(join(this.root, digest), digest);
  }

  /** Returns a verified copy. One that is missing or damaged here is fetched from `store`, if that is given. */
  get(digest: string, store: Store | undefined): Promise<LocalSnapshot> {
    return this.#withLock(digest, async () => {
      try {
        const snapshot = await this.peek(digest);
        // A template has hundreds of megabytes. It is hashed only if it was modified, so that a host starts fast.
        if (snapshot.manifest.base !== null || !(await isUnmodified(snapshot))) await verify(snapshot);
        return snapshot;
      } catch (error) {
        if (!store || !hasCode(error, 'snapshot_damaged')) throw error;
        return this.#insert((folder) => this.#download(digest, store, folder));
      }
    });
  }

  /** Like `peek`, but it may answer from memory, so the files may no longer exist. */
  async peekCached(digest: string): Promise<LocalSnapshot> {
    return this.#remember(this.#recent.get(digest) ?? (await this.peek(digest)));
  }

  /** Returns the local copy, if any, without verifying it. The first call of `isSound` does that. */
  getUnverified(
    digest: string,
  ): Promise<{ snapshot: LocalSnapshot; isSound: () => Promise<boolean> } | undefined> {
    return this.#withLock(digest, async () => {
      if (!(await this.has(digest))) return undefined;
      const snapshot = await this.peekCached(digest).catch(() => undefined);
      if (!snapshot) return undefined;
      const copy = this.#copies.get(digest) ?? {};
      this.#copies.set(digest, copy);
      let verified: Promise<boolean> | undefined;
      return { snapshot, isSound: () => (verified ??= copy.verification ??= this.#verify(digest, copy)) };
    });
  }

  /** `isWanted` is called only once the lock is held, so its answer is current. */
  removeUnless(digest: string, isWanted: () => boolean): Promise<void> {
    return this.#withLock(digest, async () => {
      if (isWanted()) return;
      this.#recent.delete(digest);
      this.#copies.delete(digest);
      await remove(join(this.root, digest));
    });
  }

  /** Parts that another template in the cache has too are linked, and not downloaded. */
  #download(digest: string, store: Store, folder: string): Promise<LocalSnapshot> {
    const provide = async (manifest: Manifest): Promise<PartName[]> =>
      manifest.parts.root ? linkSharedParts(manifest, folder, await templatesIn(this.root)) : [];
    return download(digest, store, folder, { provide });
  }

  /** A copy that was replaced fails, even if the new files are sound, because a VMM may have loaded the old ones. */
  #verify(digest: string, copy: Copy): Promise<boolean> {
    return this.peek(digest)
      .then(verify)
      .then(() => this.#copies.get(digest) === copy)
      .catch(() => false)
      .finally(() => (copy.verification = undefined));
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
