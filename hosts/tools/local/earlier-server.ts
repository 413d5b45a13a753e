// The nats-server of a "torpor up" that was killed takes a moment to end. Two servers on one folder would damage it.
import { readdir, readFile, readlink, realpath } from 'node:fs/promises';
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../schemas/errors.js';

const END_TIMEOUT_MS = 30_000;
const POLL_MS = 50;

/** Returns once no server runs in `folder`. */
export async function untilNoServerIn(folder: string, args: string[]): Promise<void> {
  const cwd = await realpath(folder);
  const ending = `\0${args.join('\0')}\0`;
  // Another user's process cannot be read, and neither can one that has just ended.
  const isServer = async (pid: string): Promise<boolean> =>
    (await readlink(`/proc/${pid}/cwd`).catch(() => '')) === cwd &&
    (await readFile(`/proc/${pid}/cmdline`, 'latin1').catch(() => '')).endsWith(ending);
  const deadline = performance.now() + END_TIMEOUT_MS;
  for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    while (await isServer(pid)) {
      if (performance.now() > deadline) {
        throw new TorporError(
          'conflict',
          `An earlier nats-server still runs in ${folder}. End it with "kill -9 ${pid}", and start again.`,
        );
      }
      await setTimeout(POLL_MS);
    }
  }
}
