// Observes a local host's processes, memory and files from outside, for the demo and the benchmark.
import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../schemas/errors.js';
import type { Torpor } from '../../../src/client/client.js';
import { VmmProcess } from '../../drivers/vmm-process.js';

/** It covers storing the benchmark's 5 GiB on a busy machine. */
const SLEEP_TIMEOUT_MS = 600_000;

/** The id of the process that runs this generation, if any on this machine does. */
export async function processOf(token: string): Promise<number | undefined> {
  return (await VmmProcess.find(token))?.process.pid;
}

export async function folderBytes(folder: string): Promise<number> {
  const paths = await readdir(folder, { recursive: true });
  const files = await Promise.all(paths.map((path) => stat(join(folder, path))));
  return files.reduce((sum, file) => sum + (file.isFile() ? file.size : 0), 0);
}

/** The proportional set size of these processes: a shared page is divided among those that map it. */
export async function pssBytes(processes: { pid: number }[]): Promise<number> {
  let kib = 0;
  for (const { pid } of processes)
    kib += Number(/^Pss:\s*(\d+)/m.exec(await readFile(`/proc/${pid}/smaps_rollup`, 'latin1'))?.[1]);
  return kib * 1024;
}

/** Waits until the VM is hibernated and its snapshot is in the store. */
export async function untilAsleep(client: Torpor, name: string, signal: AbortSignal): Promise<void> {
  for (const deadline = performance.now() + SLEEP_TIMEOUT_MS; ;) {
    await setTimeout(20, undefined, { signal });
    const { state, host, error } = await client.get(name);
    if (state === 'hibernated' && host === null) return;
    if (error) throw new TorporError(error);
    if (performance.now() > deadline)
      throw new TorporError('timeout', `${name} is still ${state}, and should be asleep.`);
  }
}
