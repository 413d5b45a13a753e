// The one message in progress, from its delivery until the worker has stored its outcome.
import type { Params } from '../../schemas/guest/protocol.js';
import type { SupervisorState, Turn } from '../../schemas/guest/supervisor-state.js';
import { withdraw } from './answers.js';
import { resumeAside, shelve } from './asides.js';
import { CANCELLED, isWait } from './calls.js';
import { type Draft, refuse, respond } from './draft.js';
import { type CancelReason, isResumed, tell } from './notices.js';
import { isStopping, noteStopped, noteStopping } from './stopping.js';

/** How long a message waits for some process to ask for it in a VM that has no agent. */
export const NO_AGENT_WAIT_MS = 10_000;
/** An agent that hears of a cancel or its time-out gets this long to stop, and so to keep its memory. */
export const STOP_GRACE_MS = 10_000;

export type Delivery = Pick<Params<'deliver'>, 'key' | 'id' | 'attempt' | 'returns' | 'timeoutMs'>;

/** The message that the agent has taken and not finished. */
export function activeTurn({ turn }: SupervisorState): Turn | undefined {
  return turn?.phase === 'taken' ? turn : undefined;
}

/** A message that is in progress already goes on, unless it has failed and this is a later attempt. */
export function deliver(draft: Draft, { key, id, attempt, returns = 0, timeoutMs }: Delivery): void {
  const { state } = draft;
  const { turn } = state;
  const outcome = turn?.phase === 'ended' ? turn.outcome : null;
  const hasFailed = outcome?.kind === 'failure' || (outcome?.kind === 'kept' && !outcome.isReply);
  if (turn?.key === key && turn.returns === returns && !(hasFailed && attempt > turn.attempt)) {
    turn.isCaught = false;
    return;
  }
  cancel(draft, 'command');
  if (resumeAside(draft, key, returns)) return;
  state.turn = {
    ...{ key, id, attempt, returns, phase: 'offered', outcome: null, isCaught: false, counts: {} },
    ...{ timeoutMs, spentMs: 0, runningSinceMs: null, lookAtMs: state.nowMs + NO_AGENT_WAIT_MS },
  };
}

/** Forgets the turn. An agent that is still at work is told, and its answer is accepted and goes nowhere. A turn that it has set aside is kept. */
export function cancel(draft: Draft, reason: CancelReason): void {
  shelve(draft);
  const { state } = draft;
  const { turn } = state;
  if (!turn) return;
  if (isAtWork(turn)) noteStopping(state, turn.id);
  if (turn.phase === 'taken') {
    tellCancelled(draft, turn, reason);
    // A fork or a rollback is wanted for its memory, which a restart would lose.
    if (reason === 'command') state.agent.stuckAtMs = state.nowMs + STOP_GRACE_MS;
  }
  withdraw(draft, (call) => call.turn === turn.key, CANCELLED);
  if (turn.outcome?.kind === 'kept')
    respond(draft, turn.outcome.connection, { status: 204, isLast: turn.outcome.isOrphaned });
  state.turn = null;
}

/** Takes the agent's answer. `outcome` counts only if the result is `accepted`. */
export function finish(
  draft: Draft,
  id: string,
  outcome: NonNullable<Turn['outcome']>,
): 'accepted' | 'cancelled' | 'unknown' {
  const { turn, agent, cancelledId } = draft.state;
  if (turn?.id === id && isAtWork(turn)) {
    const isLate = turn.phase === 'overdue';
    if (agent.process) agent.process.hasFinished = true;
    endTurn(draft, turn, outcome);
    return isLate ? 'cancelled' : 'accepted';
  }
  if (id === cancelledId) agent.stuckAtMs = null;
  return noteStopped(draft.state, id) || id === cancelledId ? 'cancelled' : 'unknown';
}

function isAtWork({ phase }: Turn): boolean {
  return phase === 'taken' || phase === 'overdue';
}

export function agentEnded(draft: Draft, message: string, evenIfNotTaken: boolean): void {
  const { turn } = draft.state;
  if (turn?.outcome?.kind === 'kept') turn.outcome.isOrphaned = true;
  if (turn && turn.phase !== 'ended' && (evenIfNotTaken || turn.phase !== 'offered'))
    endTurn(draft, turn, { kind: 'failure', code: 'agent_crashed', message, retry: true });
}

/** Runs after every input: gives the agent what it waits for, and stops the turn's clock during a wait. */
export function advanceTurn(draft: Draft): void {
  const { state } = draft;
  const { turn, agent, waiters, readers, calls, nowMs } = state;
  if (turn?.phase !== 'taken') for (const reader of readers.splice(0)) refuse(draft, reader, CANCELLED);
  if (!turn) return;
  if (!turn.isCaught) {
    for (const reader of readers.splice(0)) respond(draft, reader, { status: 200, body: 'standing' });
    const mayBegin = turn.phase === 'offered' && isResumed(state) && !isStopping(state, turn.id);
    const waiter = mayBegin ? waiters.shift() : undefined;
    if (waiter !== undefined) {
      turn.phase = 'taken';
      agent.hasAsked = true;
      if (agent.process) agent.process.hasTaken = true;
      respond(draft, waiter, { status: 200, body: 'message' });
    }
  }
  const isWaiting = calls.some(({ operation }) => isWait(operation));
  if ((turn.phase === 'offered' || turn.phase === 'taken') && !isWaiting) turn.runningSinceMs ??= nowMs;
  else if (turn.runningSinceMs !== null) {
    turn.spentMs += nowMs - turn.runningSinceMs;
    turn.runningSinceMs = null;
  }
}

/** Returns whether anyone listens. */
export function tellCancelled(draft: Draft, { id }: Turn, reason: CancelReason): boolean {
  draft.state.cancelledId = id;
  return tell(draft, { type: 'cancel', id, reason });
}

/** A time-out stands, whatever the agent does afterwards. */
export function endTurn(draft: Draft, turn: Turn, outcome: Turn['outcome']): void {
  turn.phase = 'ended';
  turn.outcome ??= outcome;
  withdraw(
    draft,
    ({ turn: key, operation }) => key === turn.key && (isWait(operation) || operation.op === 'effectBegin'),
    CANCELLED,
  );
}
