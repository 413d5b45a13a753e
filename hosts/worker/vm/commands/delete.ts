import { durationMs } from '../../../../schemas/values/duration.js';
import { TorporError } from '../../../../schemas/errors.js';
import type { Cause } from '../../../../schemas/records/vm.js';
import { dropFork } from '../../../../src/bus/repositories/forks.js';
import { combine, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { pendingFailed, succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import { deleted } from '../../../../src/lifecycle/transitions/vm.js';
import { freeOwnSubjects, leaveDeletedAlarm } from '../../cleanup/deleted-vm.js';
import { freeFamilyIfGone } from '../../cleanup/family.js';
import { deleteIfUnforked } from '../../cleanup/fork-snapshot.js';
import type { Services } from '../../services.js';
import type { Parts } from '../parts.js';

/** The actor's next turn has `finishDelete` do the rest, and only then is anyone told. */
export async function deleteVm(
  services: Services,
  parts: Parts,
  by: Cause | 'deadline',
  upToSeq: number,
): Promise<void> {
  const { ledger, compute, inbox, timers } = parts;
  // An answer that is already here still counts.
  await inbox.advance({ isLast: true });
  await compute.kill();
  await services.step('delete:killed', ledger.name);
  const error = new TorporError('deleted', `The VM ${ledger.name} was deleted first.`).toJSON();
  await inbox.refuseUpTo(upToSeq, error);
  await timers.delete();
  const answered = by === 'deadline' ? {} : succeeded(by);
  await ledger.write(combine(pendingFailed(ledger.vm, error), deleted(ledger.vm, by), answered));
}

/** On the wall clock. A VM that has set a timer means to go on. */
export function expiresAtMs({ ledger, timers }: Parts): number {
  const vm = liveVm(ledger.record);
  if (vm?.state !== 'hibernated' || timers.dueMs !== Infinity) return Infinity;
  return (vm.idleSinceMs ?? Infinity) + durationMs(vm.options.ttl ?? 'never');
}

/** Does nothing if a command has come after all, which may put the deadline off. A message saves only an idle VM. */
export async function expire(services: Services, parts: Parts): Promise<void> {
  const { ledger, lanes, inbox } = parts;
  const upToSeq = await lanes.control.quietUpTo();
  if (upToSeq === undefined || services.stopping.aborted) return;
  const { vm } = ledger;
  if (Date.now() >= (vm.deleteAtMs ?? Infinity)) return deleteVm(services, parts, 'deadline', upToSeq);
  // The clock may have been set back since the deadline seemed to have come.
  if (Date.now() < expiresAtMs(parts) || (await inbox.storedBy(Infinity))) return;
  await ledger.write(deleted(vm, 'ttl'));
}

/**
 * Frees what a deleted VM had elsewhere on the bus. The record says that it is deleted first, so of several relatives
 * that go at the same moment, the last to look finds all the others gone.
 */
export async function finishDelete({ bus, step }: Services, { ledger }: Parts): Promise<void> {
  const { name, vm } = ledger.record;
  if (!vm?.isClearOwed) return;
  await step('delete:recorded', name);
  await Promise.all([
    freeOwnSubjects(bus, vm.uid),
    leaveDeletedAlarm(bus, { name, uid: vm.uid, family: vm.family }),
    dropFork(bus, vm),
  ]);
  if (vm.parent) await deleteIfUnforked(bus, vm.parent.snapshot);
  // A parent that the family began with spares the search for that VM.
  const known = vm.parent && vm.parent.uid === vm.family ? vm.parent : { vm: name, uid: vm.uid };
  await freeFamilyIfGone(bus, { ...known, family: vm.family });
  await ledger.commit({ vm: { isClearOwed: undefined } });
}
