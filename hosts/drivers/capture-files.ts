import { join } from 'node:path';
import { MIB } from '../../schemas/limits.js';
import { createSparse } from '../snapshots/extents/files.js';
import type { Capture } from './driver.js';

/** Returns the paths of a capture's files in `folder`. It creates `memory` and `disk`, empty and sparse. */
export async function createCaptureFiles(
  folder: string,
  memoryMib: number,
  diskMib: number,
): Promise<Record<keyof Capture, string>> {
  const files = {
    devices: join(folder, 'devices'),
    memory: join(folder, 'memory'),
    disk: join(folder, 'disk'),
  };
  await createSparse(files.memory, memoryMib * MIB);
  await createSparse(files.disk, diskMib * MIB);
  return files;
}
