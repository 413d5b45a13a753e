// A cache of built things, such as the guest's image. Each is a folder that is named after a hash of its inputs.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rename, stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { hasCode } from '../../schemas/errors.js';
import { remove } from '../snapshots/extents/files.js';
import { run } from '../programs/run.js';

const STALE_MS = 7 * 86_400_000;

/** The cache holds only what can be built again. */
export function cacheFolder(): string {
  const { TORPOR_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(TORPOR_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'torpor'));
}

export function digestOf(...inputs: unknown[]): string {
  return createHash('sha256').update(JSON.stringify(inputs)).digest('hex');
}

export function cachedFolder(kind: string, recipe: string): string {
  return join(cacheFolder(), `${kind}-${recipe.slice(0, 16)}`);
}

/** Returns the folder for `recipe`, a hash of the inputs. `build` fills a missing one under a temporary name. */
export async function cached(
  kind: string,
  recipe: string,
  build: (folder: string, scratch: string) => Promise<void>,
): Promise<string> {
  const folder = cachedFolder(kind, recipe);
  if (existsSync(folder)) return folder;
  await mkdir(cacheFolder(), { recursive: true });
  await removeStale(kind);
  const scratch = await mkdtemp(join(cacheFolder(), 'partial-'));
  try {
    const built = join(scratch, 'built');
    await mkdir(built);
    await build(built, scratch);
    await run('sync', ['--file-system', built]);
    await rename(built, folder).catch((error: unknown) => {
      // Another process built the same thing first.
      if (!hasCode(error, 'ENOTEMPTY', 'EEXIST')) throw error;
    });
    return folder;
  } finally {
    await remove(scratch);
  }
}

/** Removes old builds of this kind, and what a crash left. Recent builds stay, as another process may use them. */
async function removeStale(kind: string): Promise<void> {
  for (const name of await readdir(cacheFolder())) {
    if (!new RegExp(`^(${kind}-[0-9a-f]{16}|partial-\\w{6})$`).test(name)) continue;
    const path = join(cacheFolder(), name);
    const found = await stat(path).catch(() => undefined);
    if (found && Date.now() - found.mtimeMs > STALE_MS) await remove(path);
  }
}
