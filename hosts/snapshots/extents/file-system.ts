// Probes what the file system under a folder supports, by trying each feature on a temporary file.
import { constants, copyFile, mkdtemp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { MIB } from '../../../schemas/limits.js';
import { dataExtents, runTask } from './bulk.js';
import { type Extent, PAGE_BYTES } from './extents.js';
import { createSparse, remove, withHandle } from './files.js';

/** Whether a copy can share its blocks with the original, and the file system says which blocks are shared. */
export function hasReflinks(folder: string): Promise<boolean> {
  return withProbeFile(folder, async (file) => {
    await writeFile(file, Buffer.alloc(PAGE_BYTES, 1));
    await copyFile(file, `${file}.copy`, constants.COPYFILE_FICLONE_FORCE);
    return (await runTask('unsharedRanges', file, `${file}.copy`)).length === 0;
  });
}

/** Whether exactly the pages that were written count as data, even those of zeros. */
export function hasExactHoles(folder: string): Promise<boolean> {
  const page = (index: number): Extent => [index * PAGE_BYTES, PAGE_BYTES];
  const written = [page(1), page(3), page(600)];
  return withProbeFile(folder, async (file) => {
    await createSparse(file, 4 * MIB);
    await withHandle(file, 'r+', async (handle) => {
      for (const [index, [offset, length]] of written.entries())
        await handle.write(Buffer.alloc(length, index % 2), 0, length, offset);
      await handle.sync();
    });
    return isDeepStrictEqual(await dataExtents(file), written);
  });
}

/** A probe that fails for any reason counts as "no". */
async function withProbeFile(folder: string, probe: (file: string) => Promise<boolean>): Promise<boolean> {
  const scratch = await mkdtemp(join(folder, 'trial-')).catch(() => undefined);
  if (scratch === undefined) return false;
  const isSupported = await probe(join(scratch, 'file')).catch(() => false);
  await remove(scratch);
  return isSupported;
}
