import { TorporError } from '../../../schemas/errors.js';
import type { Machine } from '../driver.js';
import { describeEnd, endIn } from '../guest-end.js';
import { discardMachine } from '../machine-folder.js';
import { logTailIn } from '../vmm-process.js';
import { saveEndedDisk } from './capturer.js';
import type { FirecrackerInfo } from './files.js';
import { Jail } from './jail.js';

/** What is left of a machine whose Firecracker exited while it had no worker. Undefined unless its guest had ended. */
export async function findEndedMachine(folder: string, info: FirecrackerInfo): Promise<Machine | undefined> {
  const guestEnd = endIn(await logTailIn(folder));
  if (!guestEnd) return undefined;
  const reason = describeEnd(guestEnd);
  const refuse = (): Promise<never> =>
    Promise.reject(new TorporError('machine_failed', `The VM stopped: ${reason}.`));
  return {
    folder,
    platform: info.platform,
    exited: Promise.resolve(reason),
    guestEnd,
    onStall: () => undefined,
    resume: refuse,
    connect: refuse,
    grow: refuse,
    setNetwork: refuse,
    capture: refuse,
    keep: refuse,
    readsFrom: () => Promise.resolve(false),
    saveDisk: (into, previous) => saveEndedDisk(new Jail(folder, info.jail), into, previous),
    threadTimes: () => Promise.resolve(new Map()),
    kill: () => discardMachine(folder),
  };
}
