import { orderOf } from '../../../../../schemas/records/position.js';
import { assertMayPend, evictQueued, leftAsleep } from '../../../../../src/lifecycle/transitions/commands.js';
import { parkedUntilMs } from '../../../../../src/lifecycle/transitions/messages.js';
import type { VmMachine } from '../../machine/machine.js';
import type { Messages } from '../../messages/messages.js';
import type { OwnedRecord } from '../../owned-record.js';
import type { Handler } from './handler.js';

export interface EvictDeps {
  record: OwnedRecord;
  machine: Pick<VmMachine, 'status' | 'capturer'>;
  messages: Pick<Messages, 'peekUpTo'>;
}

/** Runs `vm.evict`. Without `force` the command is left pending, and the loop evicts the VM once it is quiescent. */
export const evictVm: Handler<'vm.evict', EvictDeps> = async (deps, { force }, cause) => {
  const { record, machine, messages } = deps;
  const isUp = machine.status === 'up';
  if (force && isUp) return machine.capturer.evict('command', { force, askedBy: cause });
  const head = await messages.peekUpTo(orderOf(cause));
  const { name, vm } = record;
  const hasEarlierMessage = head !== undefined && parkedUntilMs(vm, head.position) <= Date.now();
  const willWake =
    vm.state !== 'failed' && (hasEarlierMessage || vm.pending.length > 0 || vm.state === 'starting');
  if (force || !(isUp || willWake)) return record.commit(leftAsleep(cause));
  assertMayPend(name, vm);
  return record.commit(evictQueued(vm, cause));
};
