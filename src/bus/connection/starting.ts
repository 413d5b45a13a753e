// While `torpor up` starts, the addresses in TORPOR_HOME are missing or are those of its last run. So it leaves a
// file there that names its process, and whoever needs an address waits until that file or that process is gone.
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../schemas/errors.js';

const FILE = 'up.starting';
const POLL_MS = 100;
/** A first start builds the guest's image, which takes minutes. */
const WAIT_MINUTES = 10;

/** Writes the file, and returns the function that removes it. If the write fails, other commands just do not wait. */
export async function markStarting(home: string): Promise<() => Promise<void>> {
  const identity = await identify(process.pid);
  if (identity === undefined || (await isStarting(home))) return () => Promise.resolve();
  await mkdir(home, { recursive: true, mode: 0o700 })
    .then(() => writeFile(join(home, FILE), identity))
    .catch(() => undefined);
  return () => rm(join(home, FILE), { force: true }).catch(() => undefined);
}

export async function isStarting(home: string): Promise<boolean> {
  const marked = await readFile(join(home, FILE), 'utf8').catch(() => undefined);
  return marked !== undefined && marked === (await identify(Number.parseInt(marked)));
}

export async function untilStarted(home: string, signal?: AbortSignal): Promise<void> {
  const deadline = performance.now() + WAIT_MINUTES * 60_000;
  while (await isStarting(home)) {
    if (performance.now() > deadline) {
      const message = `"torpor up" is not ready after ${WAIT_MINUTES} minutes. Its output says what it is doing.`;
      throw new TorporError('bus_unavailable', message);
    }
    await setTimeout(POLL_MS, undefined, { signal });
  }
}

/** A process's id and start time, because ids are reused. Undefined if it has ended. */
async function identify(pid: number): Promise<string | undefined> {
  const stat = await readFile(`/proc/${pid}/stat`, 'utf8').catch(() => undefined);
  // After the command's name, field 0 is the state (Z for a zombie) and field 19 is the start time.
  const fields = stat?.slice(stat.lastIndexOf(')') + 2).split(' ');
  return fields === undefined || fields[0] === 'Z' ? undefined : `${pid} ${fields[19] ?? ''}\n`;
}
