import { existsSync } from 'node:fs';
import { access, link, mkdir, readdir, readFile, stat, unlink, utimes } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import pTimeout from 'p-timeout';
import { hasCode, messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { sync, writeDurably } from '../extents/files.js';
import type { Store, StoredObject } from './store.js';

/** A network file system can hang. The limit is long because a busy disk can take many seconds for one sync. */
const CALL_LIMIT_MS = 120_000;

/** A store in a local or mounted folder, with one file for each key. */
export class DirectoryStore implements Store {
  readonly encryptionKeyIds = [];
  /** Node runs all file calls on a pool of four threads. Restoring a VM needs some, so transfers take only two. */
  readonly transfersAtOnce = 2;

  private constructor(readonly location: string) {}

  /** With `mustExist`, a store that is not mounted is an error. Otherwise an empty one is created. */
  static async open(root: string, { mustExist = false } = {}): Promise<DirectoryStore> {
    if (mustExist && !existsSync(join(root, 'manifests'))) {
      const message = `The snapshot store ${root} is gone, or its path is wrong. Mount it or put it back. To begin an empty store there, make the folder "manifests" in it.`;
      throw new TorporError('store_unavailable', message);
    }
    const store = new DirectoryStore(root);
    await store.#withTimeout(async () => {
      for (const name of ['chunks', 'manifests'])
        await mkdir(join(root, name), { recursive: true, mode: 0o700 });
      await sync(root);
    });
    return store;
  }

  get(key: string): Promise<Uint8Array | undefined> {
    return this.#ifPresent(key, (file) => readFile(file));
  }

  async has(key: string): Promise<boolean> {
    return (await this.#ifPresent(key, (file) => stat(file))) !== undefined;
  }

  put(key: string, data: Uint8Array): Promise<void> {
    return this.#withTimeout(async () => writeDurably(await this.#preparePath(key), data));
  }

  async copy(from: string, to: string): Promise<boolean> {
    const copied = await this.#ifPresent(from, async (source) => {
      const target = await this.#preparePath(to);
      try {
        // The copy must count as written now, and a hard link has the same times as its source.
        await utimes(source, new Date(), new Date());
        // A hard link needs no space, so a disk that is nearly full can still be collected.
        await link(source, target);
        await sync(target);
        await sync(dirname(target));
      } catch {
        // The target is there already, or the file system has no links.
        await writeDurably(target, await readFile(source));
      }
      return true;
    });
    return copied ?? false;
  }

  delete(key: string): Promise<void> {
    return this.#ifPresent(key, (file) => unlink(file));
  }

  async *list(folder: string): AsyncGenerator<StoredObject> {
    for (const name of (await this.#ifPresent(folder, (path) => readdir(path))) ?? []) {
      const key = `${folder}/${name}`;
      const found = await this.#ifPresent(key, (file) => stat(file));
      if (found?.isDirectory()) yield* this.list(key);
      else if (found) yield { key, bytes: found.size, writtenMs: found.mtimeMs };
    }
  }

  /** Creates and syncs the folders above `key`, and returns the path of its file. */
  async #preparePath(key: string): Promise<string> {
    // A store that was unmounted must fail, rather than be created again under the mount point.
    await access(join(this.location, 'manifests'));
    let folder = this.location;
    for (const name of key.split('/').slice(0, -1)) {
      const parent = folder;
      folder = join(parent, name);
      await mkdir(folder, { mode: 0o700 }).then(
        () => sync(parent),
        (error: unknown) => {
          if (!hasCode(error, 'EEXIST')) throw error;
        },
      );
    }
    return join(this.location, key);
  }

  #ifPresent<T>(key: string, use: (file: string) => Promise<T>): Promise<T | undefined> {
    return this.#withTimeout(() =>
      use(join(this.location, key)).catch(async (error: unknown) => {
        if (!hasCode(error, 'ENOENT')) throw error;
        // If the whole store is unmounted, fail rather than report the key as missing.
        await access(join(this.location, 'manifests'));
        return undefined;
      }),
    );
  }

  /** Runs `work` under the time limit, and turns every failure but a full disk into `store_unavailable`. */
  async #withTimeout<T>(work: () => Promise<T>): Promise<T> {
    try {
      const message = `no answer in ${CALL_LIMIT_MS / 1000} s`;
      return await pTimeout(work(), { milliseconds: CALL_LIMIT_MS, message });
    } catch (error) {
      const typed = toTorporError(error);
      if (typed.code === 'disk_full') throw typed;
      const message = `The snapshot store cannot be used (${messageOf(error)}). Check that it is mounted and writable.`;
      throw new TorporError('store_unavailable', message, { cause: error });
    }
  }
}
