// What the file system under a folder can do. Each is found by trying.
import { constants, copyFile, mkdtemp, open, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { MIB } from '../../../schemas/limits.js';
import { dataOf } from './bulk.js';
import { type Extent, PAGE_BYTES } from './extents.js';
import { createSparse, remove } from './files.js';

/** Whether a copy can share its blocks with the original. */
export function hasReflinks(folder: string): Promise<boolean> {
  return withTrialFile(folder, async (file) => {
    await writeFile(file, Buffer.alloc(PAGE_BYTES, 1));
    await copyFile(file, `${file}.copy`, constants.COPYFILE_FICLONE_FORCE);
    return true;
  });
}

/** Whether exactly the pages that were written count as data, even those of zeros. */
export function hasExactHoles(folder: string): Promise<boolean> {
  const page = (index: number): Extent => [index * PAGE_BYTES, PAGE_BYTES];
  const written = [page(1), page(3), page(600)];
  return withTrialFile(folder, async (file) => {
    await createSparse(file, 4 * MIB);
    const handle = await open(file, 'r+');
    try {
      for (const [index, [offset, length]] of written.entries())
        await handle.write(Buffer.alloc(length, index % 2), 0, length, offset);
      await handle.sync();
    } finally {
      await handle.close();
    }
    return isDeepStrictEqual(await dataOf(file), written);
  });
}

/** A trial that fails for any reason counts as "no". */
async function withTrialFile(folder: string, trial: (file: string) => Promise<boolean>): Promise<boolean> {
  let scratch: string | undefined;
  try {
    scratch = await mkdtemp(join(folder, 'trial-'));
    return await trial(join(scratch, 'file'));
  } catch {
    return false;
  } finally {
    if (scratch !== undefined) await remove(scratch);
  }
}
