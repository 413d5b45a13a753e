// The folder that each running machine has on its host: making it, finding the machine again, and removing it.
import { mkdir, readdir, readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { hasCode } from '../../schemas/errors.js';
import { MachineSize, Platform } from '../../schemas/guest/machine.js';
import { parseStored } from '../../schemas/parsing/parse.js';
import { proxyMarkOf } from '../network/egress/proxy-process.js';
import { uplinkMarkOf } from '../network/uplink.js';
import { DetachedProcess } from '../programs/detached-process.js';
import { remove, writeAtomically } from '../snapshots/extents/files.js';
import { releaseCgroup } from './firecracker/cgroup.js';
import { markOf, VmmProcess } from './vmm-process.js';

/** What a worker must know to adopt a machine. Each driver extends it, and keeps it in the file `<driver>.json`. */
export const MachineInfo = z.object({ format: z.literal(1), shape: MachineSize, platform: Platform });
type MachineInfo = z.infer<typeof MachineInfo>;

/** Makes the folder, unless it exists, and calls `start`. If that fails, no process or file is left behind. */
export async function inFolder<T>(folder: string, start: () => Promise<T>): Promise<T> {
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
  await DetachedProcess.killAll(markOf(folder), uplinkMarkOf(folder), proxyMarkOf(folder));
  await releaseCgroup(folder);
  await remove(folder);
}

/** Returns the name of the driver whose machine runs in this folder, or undefined if none runs. */
export async function runningDriverOf(folder: string): Promise<string | undefined> {
  const infoFile = (await readdir(folder).catch(() => [])).find((name) => name.endsWith('.json'));
  return infoFile !== undefined && (await VmmProcess.find(folder)) ? basename(infoFile, '.json') : undefined;
}

/** The file is not synced, because the machine does not survive a power cut either. */
export function writeMachineInfo(folder: string, name: string, info: MachineInfo): Promise<void> {
  return writeAtomically(join(folder, name), JSON.stringify(info));
}

/** Takes over the processes that an earlier worker left. Undefined if the info file is gone, as is `vmm` if that is. */
export async function adoptVmm<T>(
  folder: string,
  name: string,
  schema: z.ZodType<T> & Pick<typeof MachineInfo, 'shape'>,
): Promise<{ vmm: VmmProcess | undefined; info: T } | undefined> {
  const bytes = await readFile(join(folder, name)).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT')) throw error;
  });
  if (!bytes) return undefined;
  const info = parseStored(schema, bytes, 'machine layout');
  const vmm = await VmmProcess.find(folder);
  await vmm?.uplink.adopt();
  return { vmm, info };
}
