import { TorporError } from '../../../../../schemas/errors.js';
import type { Cause } from '../../../../../schemas/records/cause.js';
import type { Bus } from '../../../../../src/bus/bus.js';
import { combine } from '../../../../../src/lifecycle/transitions/change.js';
import { pendingFailed, succeeded } from '../../../../../src/lifecycle/transitions/commands.js';
import { cleared, deleted, type DeleteReason } from '../../../../../src/lifecycle/transitions/vm.js';
import { type ChildrenBus, deleteChildren } from '../../../cleanup/children.js';
import { freeVmData, scheduleSecondCleanup } from '../../../cleanup/deleted-vm.js';
import { freeFamilyIfGone } from '../../../cleanup/family.js';
import { deleteIfUnforked } from '../../../cleanup/fork-snapshot.js';
import type { DeletionBus } from '../../../cleanup/snapshot-deletion.js';
import type { ActorServices } from '../../actor-services.js';
import type { AgentCalls } from '../../agent-calls/agent-calls.js';
import type { VmMachine } from '../../machine/machine.js';
import type { Messages } from '../../messages/messages.js';
import type { Tunnels } from '../../tunnels/tunnels.js';

export interface DeleteDeps extends Pick<ActorServices, 'record' | 'step'> {
  bus: DeletionBus & ChildrenBus & Pick<Bus, 'links' | 'logs' | 'results' | 'signals'>;
  machine: Pick<VmMachine, 'kill'>;
  messages: Pick<Messages, 'advance' | 'refuseUpTo'>;
  calls: Pick<AgentCalls, 'timers'>;
  tunnels: Pick<Tunnels, 'endAll'>;
}

/** Runs `vm.delete`, a deadline, or what the VM's last message asked for. The loop then calls `finishDelete`, and only after that is anything published. */
export async function deleteVm(
  deps: DeleteDeps,
  by: Cause | Exclude<DeleteReason, 'ttl'>,
  upToSeq: number,
): Promise<void> {
  const { step, record, machine, messages, calls, tunnels } = deps;
  // An answer that is already here still counts.
  await messages.advance({ isLast: true });
  await machine.kill();
  await step('delete:killed', record.name);
  const error = new TorporError('deleted', `The VM ${record.name} was deleted first.`).toJSON();
  await messages.refuseUpTo(upToSeq, error);
  await calls.timers.delete();
  const answered = typeof by === 'string' ? undefined : succeeded(by);
  const ended = combine(pendingFailed(record.vm, error), tunnels.endAll('delete'));
  await record.write(combine(ended, deleted(record.vm, by), answered));
}

/**
 * Frees what a deleted VM had elsewhere on the bus. The record says that it is deleted first, so of several relatives
 * that go at the same moment, the last to look finds all the others gone.
 */
export async function finishDelete({ bus, step, record }: DeleteDeps): Promise<void> {
  const { name, vm } = record.value;
  if (vm?.state !== 'deleted' || !vm.isClearOwed) return;
  await step('delete:recorded', name);
  await Promise.all([
    freeVmData(bus, vm.uid),
    scheduleSecondCleanup(bus, { name, uid: vm.uid, family: vm.family }),
    bus.forks.drop(vm),
    bus.links.remove(vm.links),
    deleteChildren(bus, name, vm),
  ]);
  if (vm.parent) await deleteIfUnforked(bus, vm.parent.snapshot);
  // If the parent is the family's first VM, passing it here saves a search for that VM.
  const known = vm.parent && vm.parent.uid === vm.family ? vm.parent : { vm: name, uid: vm.uid };
  await freeFamilyIfGone(bus, { ...known, family: vm.family });
  await record.commit(cleared());
}
