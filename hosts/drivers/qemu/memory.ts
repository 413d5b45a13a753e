// Loads and saves a QEMU guest's memory. A restored guest's memory is a private mapping of its template's file and its
// snapshot's. The pages that it has written since are the mapping's anonymous ones, which the kernel can list.
// This file reads and writes the QEMU process's memory directly, through /proc and process_vm_readv.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { cloneExtents, copy, runTask, toMoves } from '../../snapshots/extents/bulk.js';
import type { Extent, Layer } from '../../snapshots/extents/extents.js';
import { byWindow, subtract, totalBytes, union } from '../../snapshots/extents/extents.js';
import { remove } from '../../snapshots/extents/files.js';
import { readProcess } from '../../snapshots/extents/process-memory.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './files.js';
import type { Qmp } from './qmp.js';
import { mappedExtents } from './saved-pages.js';

/** On `microvm`, memory beyond 3 GiB appears to the guest at 4 GiB. */
const LOW_MEMORY_BYTES = 3072 * MIB;
const GAP_BYTES = 1024 * MIB;
const MAPPING = new RegExp(`^(\\w+)-\\w+ \\S+ (\\w+) .*/(${FILE.memory}|${FILE.savedMemory})$`, 'm');
const DUMP_WINDOW_BYTES = 8 * MIB;
/** If the guest has written at most this much, the pause only copies it to a buffer, to be compared and saved later. */
const MAX_BUFFER_BYTES = 32 * MIB;
/** Extra space in that buffer, for what the guest writes as it freezes. */
const SPARE_BYTES = 2 * MIB;

/** Copies into QEMU's memory those pages of a snapshot that map-pages.c did not map. */
export async function loadPages(vmm: VmmProcess, saved: Layer, mapped: Extent[]): Promise<void> {
  const unmapped = subtract(saved.extents, mapped);
  if (unmapped.length > 0)
    await copy(saved.file, `/proc/${vmm.process.pid}/mem`, toMoves(unmapped, 0, await mappingAddress(vmm)));
}

/**
 * Writes to `file` each page that differs from the template, in three stages, each of which returns the next. Call the
 * first while the machine runs, the second while it is paused, and the third once it may run again.
 */
export async function savePages(
  vmm: VmmProcess,
  qmp: Qmp,
  bytes: number,
  file: string,
): Promise<() => Promise<() => Promise<Extent[]>>> {
  const { pid, isChild } = vmm.process;
  const [address, mapped] = await Promise.all([mappingAddress(vmm), mappedExtents(vmm.folder)]);
  const findWritten = (): Promise<Extent[]> => runTask('privatePages', pid, address, bytes);
  const [writtenSoFar] = await Promise.all([
    findWritten(),
    cloneExtents(join(vmm.folder, FILE.savedMemory), file, mapped),
  ]);
  const bufferBytes = totalBytes(writtenSoFar) + SPARE_BYTES;
  // The buffer is filled now, so that the pause does not wait for the kernel to allocate its pages.
  const buffer = Buffer.alloc(isChild && bufferBytes <= MAX_BUFFER_BYTES ? bufferBytes : 0, 1);
  return async () => {
    const written = await findWritten();
    const withMapped = (saved: Extent[]): Extent[] => union(subtract(mapped, written), saved);
    if (totalBytes(written) <= buffer.length && (await readProcess(pid, address, written, buffer)))
      return () => runTask('scatter', file, written, buffer, join(vmm.folder, FILE.memory)).then(withMapped);
    const saved = await saveWritten(vmm, qmp, address, written, file);
    return () => Promise.resolve(withMapped(saved));
  };
}

async function saveWritten(
  vmm: VmmProcess,
  qmp: Qmp,
  address: number,
  written: Extent[],
  file: string,
): Promise<Extent[]> {
  const base = join(vmm.folder, FILE.memory);
  if (vmm.process.isChild) return copy(`/proc/${vmm.process.pid}/mem`, file, toMoves(written, address), base);

  // The memory of an adopted QEMU cannot be read through /proc, so QEMU dumps it, one window at a time.
  const dump = join(vmm.folder, 'memory.dump');
  const saved: Extent[][] = [];
  try {
    for (const window of byWindow(written, DUMP_WINDOW_BYTES)) {
      const start = Math.min(...window.map(([offset]) => offset));
      const size = Math.max(...window.map(([offset, length]) => offset + length)) - start;
      const guestAddress = start < LOW_MEMORY_BYTES ? start : start + GAP_BYTES;
      await qmp.execute('pmemsave', { val: guestAddress, size, filename: dump });
      saved.push(await copy(dump, file, toMoves(window, -start), base));
    }
  } finally {
    await remove(dump);
  }
  return union(...saved);
}

async function mappingAddress(vmm: VmmProcess): Promise<number> {
  const maps = await readFile(`/proc/${vmm.process.pid}/maps`, 'latin1');
  const [, start, offset] = MAPPING.exec(maps) ?? [];
  if (start === undefined || offset === undefined)
    throw new TorporError('machine_failed', "QEMU has not mapped the guest's memory.");
  return Number.parseInt(start, 16) - Number.parseInt(offset, 16);
}
