// The work in progress that can change a VM. Checkpoints and promotions both go by it.
import { liveVm } from '../../../src/lifecycle/transitions/change.js';
import { changingExecs } from '../../../src/lifecycle/transitions/vm.js';
import type { Parts } from './parts.js';

/** A message that waits for a signal counts, also in a VM that sleeps. */
export function hasOpenWork(parts: Parts): boolean {
  return parts.inbox.turn !== undefined || parts.ledger.vm.caught === true || runningWork(parts).length > 0;
}

/** Call before any work is settled, so that a crash cannot leave an answer from a VM that counts as unchanged. */
export async function noteWork(parts: Parts): Promise<void> {
  const { ledger, activity, calls } = parts;
  const vm = liveVm(ledger.record);
  if (!vm) return;
  activity.look(runningWork(parts), calls.status.diskWrites);
  if (vm.unchangedSince && hasOpenWork(parts)) await ledger.commit({ vm: { unchangedSince: undefined } });
}

/** A key for each piece. */
function runningWork({ ledger, inbox, calls }: Parts): string[] {
  return [
    ...changingExecs(ledger.vm).map(({ cause }) => `exec ${cause.id}`),
    ...(inbox.turn && !calls.parked ? [`message ${inbox.turn.key}`] : []),
    ...(calls.status.held ? ['hold'] : []),
  ];
}
