// Has QEMU map a snapshot's pages over its template's, so that forks share them.
import { link, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { hasCode } from '../../../schemas/errors.js';
import { type Extent, type Layer, union } from '../../snapshots/extents/extents.js';
import { cached, digestOf } from '../../image/cache.js';
import { run } from '../../image/programs.js';
import { FILE } from './arguments.js';

const SOURCE = fileURLToPath(new URL('./map-pages.c', import.meta.url));
/** Each costs two of the 65,530 mappings that a process may have. The smallest beyond these are copied. */
const MOST_EXTENTS = 16_384;

export async function buildMapper(): Promise<string> {
  const folder = await cached('mapper', digestOf(await readFile(SOURCE, 'utf8')), async (built) => {
    await run('gcc', ['-shared', '-fPIC', '-O2', '-o', join(built, FILE.mapper), SOURCE]);
  });
  return join(folder, FILE.mapper);
}

/** Gives the words that go before QEMU's command. */
export async function prepareMapping(folder: string, mapper: string, saved: Layer): Promise<string[]> {
  if (saved.extents.length === 0) return [];
  const chosen = union(saved.extents.toSorted((a, b) => b[1] - a[1]).slice(0, MOST_EXTENTS));
  await Promise.all([
    link(saved.file, join(folder, FILE.savedMemory)),
    writeFile(join(folder, FILE.toMap), BigUint64Array.from(chosen.flat(), BigInt)),
  ]);
  return preload(folder, mapper);
}

/** Gives the words that go before QEMU's command. */
export async function preload(folder: string, mapper: string): Promise<string[]> {
  await symlink(mapper, join(folder, FILE.mapper));
  return ['env', `LD_PRELOAD=./${FILE.mapper}`];
}

/** None if the library was not loaded, as with a static QEMU. */
export async function mappedExtents(folder: string): Promise<Extent[]> {
  const list = await readFile(join(folder, FILE.mapped)).catch((error: unknown) => {
    if (hasCode(error, 'ENOENT')) return Buffer.alloc(0);
    throw error;
  });
  const numberAt = (index: number): number => Number(list.readBigUInt64LE(index * 8));
  return Array.from({ length: list.length / 16 }, (_, index) => [
    numberAt(2 * index),
    numberAt(2 * index + 1),
  ]);
}
