// A `vm.fork` leaves the control lane once it has its capture. It stays in the record's `forking` until it has its
// result and its snapshot is stored, even if the VM is deleted meanwhile.
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Forking, VmRecord } from '../../../schemas/records/vm.js';
import { type Change, liveVm } from './change.js';
import { change } from './make-change.js';

export function assertMayFork({ name, forking = [] }: VmRecord): void {
  if (forking.length < LIMITS.unfinishedForks) return;
  const message = `${name} has ${LIMITS.unfinishedForks} calls of "vm.fork" that have no result or whose snapshots are not stored yet, which is the limit. Check the store, or wait for one to end.`;
  throw new TorporError('queue_full', message);
}

export function forkBegan({ forking = [] }: VmRecord, fork: Forking): Change {
  return change({ record: { control: fork.cause.position, forking: [...forking, fork] } });
}

/** A snapshot is reported only once it is stored, and not after its VM's last event. */
export function forkEnded(
  record: VmRecord,
  { cause, taken }: Forking,
  { isStored }: { isStored: boolean },
): Change {
  const others = record.forking?.filter((each) => each.cause.id !== cause.id) ?? [];
  const vm = liveVm(record);
  const isReported = isStored && vm?.uid === taken.uid;
  // To an auditor, an event of a generation that has been replaced would look like two copies of the VM.
  const generation = vm?.generation?.token === taken.generation?.token ? taken.generation : null;
  return change({
    record: { forking: others.length > 0 ? others : undefined },
    events: isReported ? [{ kind: 'snapshot.taken', data: { ...taken, generation }, cause }] : [],
  });
}

/** The error of a fork, or of any other use of a snapshot, that its host did not get to store. */
export function captureLost(snapshot: string): TorporError {
  const message = `The snapshot ${snapshot} was lost with its host, or damaged there, before it was stored. Delete any VMs that were forked from it, and fork their parent again.`;
  return new TorporError('snapshot_damaged', message);
}
