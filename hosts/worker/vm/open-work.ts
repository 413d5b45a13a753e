// The work in progress that can change a VM. Checkpoints and promotions both go by it.
import { changingExecs } from '../../../src/lifecycle/transitions/commands.js';
import { workBegan } from '../../../src/lifecycle/transitions/unchanged.js';
import type { AgentCalls } from './agent-calls/agent-calls.js';
import type { Messages } from './messages/messages.js';
import type { Activity } from './activity.js';
import type { OwnedRecord } from './owned-record.js';

interface OpenWorkDeps {
  record: OwnedRecord;
  activity: Activity;
  messages: Pick<Messages, 'turn'>;
  calls: Pick<AgentCalls, 'parked' | 'status'>;
}

/** A message that waits for a signal counts, also in a VM that sleeps. */
export function hasOpenWork(deps: OpenWorkDeps): boolean {
  return deps.messages.turn !== undefined || deps.record.vm.caught === true || runningWork(deps).length > 0;
}

/** Call before any work is settled, so that a crash cannot leave an answer from a VM that counts as unchanged. */
export async function noteWork(deps: OpenWorkDeps): Promise<void> {
  const { record, activity, calls } = deps;
  if (!record.liveVm) return;
  activity.look(runningWork(deps), calls.status.diskWrites);
  if (record.vm.unchangedSince && hasOpenWork(deps)) await record.commit(workBegan());
}

/** Gives a key for each exec, message and hold that is at work now. */
function runningWork({ record, messages, calls }: OpenWorkDeps): string[] {
  return [
    ...changingExecs(record.vm).map(({ cause }) => `exec ${cause.id}`),
    ...(messages.turn && !calls.parked ? [`message ${messages.turn.key}`] : []),
    ...(calls.status.held ? ['hold'] : []),
  ];
}
