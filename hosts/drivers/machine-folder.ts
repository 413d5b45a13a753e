import { mkdir, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { z } from 'zod';
import { hasCode } from '../../schemas/errors.js';
import { parseStored } from '../../schemas/parsing/parse.js';
import { remove } from '../snapshots/extents/files.js';
import { releaseCgroup } from './firecracker/cgroup.js';
import { MarkedProcess } from './marked-process.js';
import { uplinkMarkOf } from '../network/uplink.js';
import { markOf, VmmProcess } from './vmm-process.js';

/** Makes the folder for `start`, and leaves nothing behind if that fails. */
export async function inNewFolder<T>(folder: string, start: () => Promise<T>): Promise<T> {
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    return await start();
  } catch (error) {
    await discardMachine(folder);
    throw error;
  }
}

/** Ends whatever runs for this folder, whichever driver started it, and removes the folder. */
export async function discardMachine(folder: string): Promise<void> {
  for (const found of await MarkedProcess.findAll(markOf(folder), uplinkMarkOf(folder))) await found.kill();
  await releaseCgroup(folder);
  await remove(folder);
}

/** The driver of the machine that runs for this folder, if one does. */
export async function runningDriverOf(folder: string): Promise<string | undefined> {
  const layout = (await readdir(folder).catch(() => [])).find((name) => name.endsWith('.json'));
  return layout !== undefined && (await VmmProcess.find(folder)) ? basename(layout, '.json') : undefined;
}

/** What a driver must know to adopt the machine, in a file that is named after the driver. It need not outlast a power cut, as the machine does not. */
export async function writeLayout(folder: string, name: string, layout: { format: number }): Promise<void> {
  await writeFile(join(folder, `${name}.next`), JSON.stringify(layout));
  await rename(join(folder, `${name}.next`), join(folder, name));
}

export async function readLayout<T>(
  folder: string,
  name: string,
  schema: z.ZodType<T> & { shape: { format: z.ZodLiteral<number> } },
): Promise<T | undefined> {
  try {
    return parseStored(schema, await readFile(join(folder, name)), 'machine layout');
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}
