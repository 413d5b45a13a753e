// Compiles map-pages.c with gcc, into the host's build cache, and preloads the library (the "mapper") into QEMU.
// The library maps a snapshot's pages over its template's, so forks share them.
import { link, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { hasCode } from '../../../schemas/errors.js';
import { type Extent, type Layer, union } from '../../snapshots/extents/extents.js';
import { cached, digestOf } from '../../image/cache.js';
import { run } from '../../programs/run.js';
import { FILE } from './files.js';

const SOURCE = fileURLToPath(new URL('./map-pages.c', import.meta.url));
/** Each extent costs two of the 65,530 mappings that a process may have. Beyond this many, the smallest are copied. */
const MAX_EXTENTS = 16_384;

export async function compileMapPages(): Promise<string> {
  const folder = await cached('mapper', digestOf(await readFile(SOURCE, 'utf8')), async (built) => {
    await run('gcc', ['-shared', '-fPIC', '-O2', '-o', join(built, FILE.mapper), SOURCE]);
  });
  return join(folder, FILE.mapper);
}

/** Puts the snapshot's memory and the list of extents to map in `folder`. Returns the prefix for QEMU's command. */
export async function prepareMapping(folder: string, mapper: string, saved: Layer): Promise<string[]> {
  if (saved.extents.length === 0) return [];
  const chosen = union(saved.extents.toSorted((a, b) => b[1] - a[1]).slice(0, MAX_EXTENTS));
  await Promise.all([
    link(saved.file, join(folder, FILE.savedMemory)),
    writeFile(join(folder, FILE.toMap), BigUint64Array.from(chosen.flat(), BigInt)),
  ]);
  return preload(folder, mapper);
}

/** Returns the prefix for QEMU's command line that preloads the library. */
export async function preload(folder: string, mapper: string): Promise<string[]> {
  await symlink(mapper, join(folder, FILE.mapper));
  return ['env', `LD_PRELOAD=./${FILE.mapper}`];
}

/** Returns the extents that the library mapped. There are none if it was not loaded, as with a static QEMU. */
export async function mappedExtents(folder: string): Promise<Extent[]> {
  const list = await readFile(join(folder, FILE.mapped)).catch((error: unknown) => {
    if (hasCode(error, 'ENOENT')) return Buffer.alloc(0);
    throw error;
  });
  const numberAt = (offset: number): number => Number(list.readBigUInt64LE(offset));
  const extentAt = (offset: number): Extent => [numberAt(offset), numberAt(offset + 8)];
  return Array.from({ length: list.length / 16 }, (_, index) => extentAt(index * 16));
}
