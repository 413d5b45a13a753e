// Looks at a host from outside, for the demo and the benchmark.
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { VmmProcess } from '../drivers/vmm-process.js';

/** The id of the process that runs this generation, if any on this machine does. */
export async function processOf(token: string): Promise<number | undefined> {
  return (await VmmProcess.find(token))?.process.pid;
}

export async function folderBytes(folder: string): Promise<number> {
  const files = await Promise.all(
    (await readdir(folder, { recursive: true })).map((path) => stat(join(folder, path))),
  );
  return files.reduce((sum, file) => sum + (file.isFile() ? file.size : 0), 0);
}
