// Firecracker maps one file as a guest's memory, so a snapshot's pages must be merged with its template's.
// The merged file is written into the snapshot's folder, and all forks of the snapshot map that one file.
import { readFile, rename, stat } from 'node:fs/promises';
import { isAccessible } from '../../programs/search.js';
import { cloneExtents, cloneFile } from '../../snapshots/extents/bulk.js';
import type { Layer } from '../../snapshots/extents/extents.js';
import { remove } from '../../snapshots/extents/files.js';

const merging = new Map<string, Promise<string>>();

export async function mergedMemory(base: string, layer: Layer): Promise<string> {
  if (layer.extents.length === 0) return base;
  // The merged file is never synced, so its name has the boot id, and it is not used after the host restarts.
  const bootId = (await readFile('/proc/sys/kernel/random/boot_id', 'latin1')).trim();
  // The name also identifies the template's file, which is a new one if it was damaged and fetched again.
  const { ino, mtimeNs } = await stat(base, { bigint: true });
  const file = `${layer.file}.whole-${bootId}-${ino}-${mtimeNs}`;
  const merged = merging.get(file) ?? merge(base, layer, file).finally(() => merging.delete(file));
  merging.set(file, merged);
  return merged;
}

async function merge(base: string, layer: Layer, file: string): Promise<string> {
  if (await isAccessible(file)) return file;
  const partial = `${file}.partial`;
  try {
    await cloneFile(base, partial);
    await cloneExtents(layer.file, partial, layer.extents);
    await rename(partial, file);
    return file;
  } finally {
    await remove(partial);
  }
}
