// All of the user's processes live under one cgroup, so that they freeze together and share one memory limit.
import { mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { hasCode } from '../../../schemas/errors.js';

const ROOT = '/sys/fs/cgroup';
const WORK = `${ROOT}/work`;
const FREEZE_WAIT_MS = 2000;

export function setUpCgroups(): void {
  writeFileSync(`${ROOT}/cgroup.subtree_control`, '+memory');
  mkdirSync(WORK);
}

/** False if a task is still in a long system call. It then freezes before it returns to its own code. */
export async function freezeWork(): Promise<boolean> {
  writeFileSync(`${WORK}/cgroup.freeze`, '1');
  for (const deadline = performance.now() + FREEZE_WAIT_MS; performance.now() < deadline;) {
    if (readFileSync(`${WORK}/cgroup.events`, 'latin1').includes('frozen 1')) return true;
    await setTimeout(1);
  }
  return false;
}

export function thawWork(): void {
  writeFileSync(`${WORK}/cgroup.freeze`, '0');
}

export function killWork(): void {
  writeFileSync(`${WORK}/cgroup.kill`, '1');
}

let limitMib = 0;

export function limitWork(memoryMib: number): void {
  if (memoryMib !== limitMib) writeFileSync(`${WORK}/memory.max`, `${memoryMib}M`);
  limitMib = memoryMib;
}

let count = 0;
const released = new Set<string>();

/** One process and all that it starts. */
export class Cgroup {
  readonly #path: string;
  readonly procsFile: string;

  /** A tool of the host's is not frozen with the user's processes. */
  constructor(isTool: boolean) {
    this.#path = `${isTool ? ROOT : WORK}/${++count}`;
    this.procsFile = `${this.#path}/cgroup.procs`;
    mkdirSync(this.#path);
  }

  kill(): void {
    try {
      writeFileSync(`${this.#path}/cgroup.kill`, '1');
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
    }
  }

  /** Removes it now, or at a later release if background processes still live in it. */
  release(): void {
    for (const path of released.add(this.#path)) {
      try {
        rmdirSync(path);
        released.delete(path);
      } catch (error) {
        if (!hasCode(error, 'EBUSY')) released.delete(path);
      }
    }
  }
}
