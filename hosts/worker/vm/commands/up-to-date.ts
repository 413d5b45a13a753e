import { TorporError } from '../../../../schemas/errors.js';
import type { VmMachine } from '../machine/machine.js';
import type { Messages } from '../messages/messages.js';
import type { OwnedRecord } from '../owned-record.js';

export interface UpToDateDeps {
  record: OwnedRecord;
  machine: Pick<VmMachine, 'status'>;
  messages: Pick<Messages, 'isReplaying'>;
}

/**
 * Whether the VM is in the `wanted` state, with no answered message left to replay. If not, the caller wakes it, and
 * the command comes up again after the replay. Throws `timeout` if the VM is awake and still replaying.
 */
export async function isUpToDate(deps: UpToDateDeps, wanted: 'awake' | 'awake or asleep'): Promise<boolean> {
  const { record, machine, messages } = deps;
  const isReplaying = await messages.isReplaying();
  if (machine.status === 'up') {
    if (!isReplaying) return true;
    const message = `${record.name} is still replaying messages after a recovery. Try again, or roll it back or delete it.`;
    throw new TorporError('timeout', message);
  }
  const isAsleepWithoutLoss = machine.status === 'none' && record.vm.nextReason === 'wake' && !isReplaying;
  return wanted === 'awake or asleep' && isAsleepWithoutLoss;
}
