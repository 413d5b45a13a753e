// Compiles map-pages.c with gcc, into the host's build cache, and preloads the library (the "mapper") into QEMU.
// The library maps a snapshot's pages over its template's, so forks share them.
import { link, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import pTimeout from 'p-timeout';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { type Extent, type Layer, union } from '../../snapshots/extents/extents.js';
import { cached, digestOf } from '../../image/cache.js';
import { run } from '../../programs/run.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './files.js';

const SOURCE = fileURLToPath(new URL('./map-pages.c', import.meta.url));
/** Each extent costs two of the 65,530 mappings that a process may have. Beyond this many, the smallest are copied. */
const MAX_EXTENTS = 16_384;
const TIMEOUT_MS = 30_000;

export async function compileMapPages(): Promise<string> {
  const folder = await cached('mapper', digestOf(await readFile(SOURCE, 'utf8')), async (built) => {
    await run('gcc', ['-shared', '-fPIC', '-pthread', '-O2', '-o', join(built, FILE.mapper), SOURCE]);
  });
  return join(folder, FILE.mapper);
}

/** Puts the snapshot's memory and the list of extents to map in `folder`. Returns those extents. */
export async function prepareMapping(folder: string, saved: Layer): Promise<Extent[]> {
  if (saved.extents.length === 0) return [];
  const chosen =
    saved.extents.length > MAX_EXTENTS
      ? union(saved.extents.toSorted((a, b) => b[1] - a[1]).slice(0, MAX_EXTENTS))
      : saved.extents;
  await Promise.all([
    link(saved.file, join(folder, FILE.savedMemory)),
    writeFile(join(folder, FILE.toMap), BigUint64Array.from(chosen.flat(), BigInt)),
  ]);
  return chosen;
}

/** A static QEMU does not load the library. */
export async function hasMapper({ process }: VmmProcess): Promise<boolean> {
  return (await readFile(`/proc/${process.pid}/maps`, 'latin1')).includes(FILE.mapper);
}

/** Has the library map what `prepareMapping` has listed. It is asked and answers with one byte, on descriptor 3. */
export async function mapPages(vmm: VmmProcess): Promise<void> {
  const { socket } = vmm.process;
  if (!socket) throw new Error('A QEMU that was adopted cannot load a snapshot.');
  const isMapped = new Promise<boolean>((resolve) => {
    socket.once('data', () => resolve(true)).once('close', () => resolve(false));
    if (socket.destroyed) resolve(false);
  });
  socket.write('m');
  if (await pTimeout(isMapped, { milliseconds: TIMEOUT_MS, fallback: () => false })) return;
  throw new TorporError(
    'machine_failed',
    `The snapshot's pages were not mapped: ${await vmm.failureReason()}`,
  );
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
