// Ends a turn that takes too long, or that nothing asks for.
import type { AttemptFailure } from '../../schemas/guest/protocol.js';
import type { Turn } from '../../schemas/guest/supervisor-state.js';
import { restartIfStuck } from './agent.js';
import { type Draft, isDue } from './draft.js';
import { endTurn, NO_AGENT_WAIT_MS, STOP_GRACE_MS, tellCancelled } from './turns.js';

export function timeoutAtMs({ timeoutMs, spentMs, runningSinceMs }: Turn): number | null {
  return timeoutMs === null || runningSinceMs === null ? null : runningSinceMs + timeoutMs - spentMs;
}

export function tickTurn(draft: Draft, hasOtherWork: boolean): void {
  const { turn, agent, nowMs } = draft.state;
  if (!turn) return;
  if (isDue(draft, timeoutAtMs(turn))) return timeOut(draft, turn);
  if (!isDue(draft, turn.lookAtMs)) return;
  if (turn.phase === 'overdue') {
    turn.phase = 'ended';
    restartIfStuck(draft);
  } else if (turn.phase === 'offered' && agent.id === null && !hasOtherWork) {
    const message =
      'This VM has no agent to take the message. Create the VM with a "command" that calls GET /next.';
    endTurn(draft, turn, { kind: 'failure', code: 'no_agent', message, retry: false });
  } else {
    turn.lookAtMs = nowMs + NO_AGENT_WAIT_MS;
  }
}

function timeOut(draft: Draft, turn: Turn): void {
  const wasTaken = turn.phase === 'taken';
  const message = `The agent did not ${wasTaken ? 'answer' : 'ask for'} the message within ${turn.timeoutMs} ms. Raise "timeout" if it needs longer.`;
  const failure: AttemptFailure = { kind: 'failure', code: 'timeout', message, retry: true };
  const isHeard = wasTaken && tellCancelled(draft, turn, 'timeout');
  endTurn(draft, turn, failure);
  if (!isHeard) return restartIfStuck(draft);
  turn.phase = 'overdue';
  turn.lookAtMs = draft.state.nowMs + STOP_GRACE_MS;
}
