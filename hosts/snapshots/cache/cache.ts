import { mkdir, mkdtemp, readdir, rename, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../../schemas/errors.js';
import { freeBytesIn, remove, sync } from '../extents/files.js';
import { isUntouched, type LocalSnapshot, readLocal, verify } from './local.js';
import type { Manifest, PartName } from '../format/manifest.js';
import { borrowedParts, linkSharedParts, takeInImage, templatesIn } from './shared-parts.js';
import type { Store } from '../stores/store.js';
import { download } from '../stores/transfer.js';

/** An idle agent's has about 100 KiB in memory, and takes some milliseconds to read. */
const RECENT_MANIFESTS = 64;

/** The snapshots on this host's disk, each in a folder named by its digest. */
export class SnapshotCache {
  /** Work on one digest takes turns, so that a removal cannot pull files from under a fetch. */
  readonly #turns = new Map<string, Promise<unknown>>();
  readonly #recent = new Map<string, LocalSnapshot>();
  /** Forks that start together share one. */
  readonly #checks = new Map<string, Promise<boolean>>();

  private constructor(private readonly root: string) {}

  /** Removes all but `keep`, and with it whatever a crash left half made. */
  static async open(root: string, keep: Set<string>): Promise<SnapshotCache> {
    await mkdir(root, { recursive: true, mode: 0o700 });
    for (const name of await readdir(root)) if (!keep.has(name)) await remove(join(root, name));
    return new SnapshotCache(root);
  }

  /** `fill` makes a snapshot in an empty folder. It enters the cache whole or not at all. */
  add(fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    return this.#enter(async (folder) => {
      const snapshot = await fill(folder);
      if (snapshot.manifest.parts.root) await takeInImage(snapshot, await templatesIn(this.root));
      return snapshot;
    });
  }

  async #enter(fill: (folder: string) => Promise<LocalSnapshot>): Promise<LocalSnapshot> {
    // Anyone may remove a cache.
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

  async #share(manifest: Manifest, folder: string): Promise<PartName[]> {
    return manifest.parts.root ? linkSharedParts(manifest, folder, await templatesIn(this.root)) : [];
  }

  /** The free space on the cache's disk. */
  freeBytes(): Promise<number> {
    return freeBytesIn(this.root).catch((error: unknown) => {
      // A cache that was removed has nothing to give up.
      if (hasCode(error, 'ENOENT')) return Infinity;
      throw error;
    });
  }

  async has(digest: string): Promise<boolean> {
    return (await stat(join(this.root, digest)).catch(() => undefined)) !== undefined;
  }

  /** What it takes on the disk. A file that templates share counts for one of them. */
  async bytesOf(digest: string): Promise<number> {
    const folder = join(this.root, digest);
    const names = await readdir(folder).catch((): string[] => []);
    const templates = names.includes('root') ? await templatesIn(this.root) : [];
    const template = templates.find((found) => found.digest === digest);
    const borrowed = template ? await borrowedParts(template, templates) : [];
    let bytes = 0;
    for (const name of names.filter((part) => !borrowed.includes(part)))
      bytes += 512 * ((await stat(join(folder, name)).catch(() => undefined))?.blocks ?? 0);
    return bytes;
  }

  /** The local copy, unchecked but for its manifest. */
  peek(digest: string): Promise<LocalSnapshot> {
    return readLocal(join(this.root, digest), digest);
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
        return this.#enter((folder) =>
          download(digest, store, folder, { provide: (manifest) => this.#share(manifest, folder) }),
        );
      }
    });
  }

  /** Like `peek`, but it may answer from memory, and so says nothing of the files. */
  async recall(digest: string): Promise<LocalSnapshot> {
    return this.#remember(this.#recent.get(digest) ?? (await this.peek(digest)));
  }

  /** The local copy at once, if there is one, and whether its bytes then turn out to be right. */
  glance(digest: string): Promise<{ snapshot: LocalSnapshot; isSound: Promise<boolean> } | undefined> {
    return this.#inTurn(digest, async () => {
      const snapshot = (await this.has(digest))
        ? await this.recall(digest).catch(() => undefined)
        : undefined;
      return snapshot && { snapshot, isSound: this.#checks.get(digest) ?? this.#check(digest) };
    });
  }

  /** `wanted` is asked when the removal's turn has come. */
  removeUnless(digest: string, wanted: () => boolean): Promise<void> {
    return this.#inTurn(digest, async () => {
      if (wanted()) return;
      this.#recent.delete(digest);
      await remove(join(this.root, digest));
    });
  }

  #check(digest: string): Promise<boolean> {
    const check = this.peek(digest)
      .then(verify)
      .then(
        () => true,
        () => false,
      )
      .finally(() => this.#checks.delete(digest));
    this.#checks.set(digest, check);
    return check;
  }

  #remember(snapshot: LocalSnapshot): LocalSnapshot {
    this.#recent.delete(snapshot.digest);
    this.#recent.set(snapshot.digest, snapshot);
    const [oldest] = this.#recent.keys();
    if (oldest !== undefined && this.#recent.size > RECENT_MANIFESTS) this.#recent.delete(oldest);
    return snapshot;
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
