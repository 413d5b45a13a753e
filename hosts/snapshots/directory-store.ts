import { existsSync } from 'node:fs';
import { access, mkdir, readFile, utimes } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode, messageOf, TorporError, toTorporError } from '../../schemas/errors.js';
import { sync, writeDurably } from '../extents/files.js';
import type { Store } from './store.js';

export class DirectoryStore implements Store {
  readonly #root: string;

  private constructor(root: string) {
    this.#root = root;
  }

  /** With `mustExist`, a store that is not mounted is an error, and no new one is begun on the disk beneath. */
  static async open(root: string, { mustExist = false } = {}): Promise<DirectoryStore> {
    if (mustExist && !existsSync(join(root, 'manifests'))) {
      const remedy =
        'Mount it or put it back. To begin an empty store there, make the folder "manifests" in it.';
      throw new TorporError(
        'store_unavailable',
        `The snapshot store ${root}, which this host has used, is gone. ${remedy}`,
      );
    }
    const store = new DirectoryStore(root);
    await store.#guard(async () => {
      for (const name of ['chunks', 'manifests'])
        await mkdir(join(root, name), { recursive: true, mode: 0o700 });
      await sync(root);
    });
    return store;
  }

  get(key: string): Promise<Uint8Array | undefined> {
    return this.#ifPresent(key, (file) => readFile(file));
  }

  put(key: string, data: Uint8Array): Promise<void> {
    const file = join(this.#root, key);
    return this.#guard(async () => {
      // Not recursive: a store that was unmounted must fail, not start again on the disk beneath.
      await mkdir(dirname(file), { mode: 0o700 }).then(
        () => sync(dirname(dirname(file))),
        (error: unknown) => {
          if (!hasCode(error, 'EEXIST')) throw error;
        },
      );
      await writeDurably(file, data);
    });
  }

  async pin(key: string): Promise<boolean> {
    const now = new Date();
    return (await this.#ifPresent(key, (file) => utimes(file, now, now).then(() => true))) ?? false;
  }

  #ifPresent<T>(key: string, use: (file: string) => Promise<T>): Promise<T | undefined> {
    return this.#guard(() =>
      use(join(this.#root, key)).catch(async (error: unknown) => {
        if (!hasCode(error, 'ENOENT')) throw error;
        // A store that is away has not lost anything.
        await access(join(this.#root, 'manifests'));
        return undefined;
      }),
    );
  }

  async #guard<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      const typed = toTorporError(error);
      if (typed.code === 'disk_full') throw typed;
      const message = `The snapshot store cannot be used (${messageOf(error)}). Check that it is mounted and writable.`;
      throw new TorporError('store_unavailable', message, { cause: error });
    }
  }
}
