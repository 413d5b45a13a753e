// The agent's calls that wait for the host. They are in a snapshot like all else, and are offered again after it.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { type ErrorBody, TorporError } from '../../schemas/errors.js';
import type { Answer } from '../../schemas/guest/agent-requests.js';
import type { Call, Turn } from '../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../schemas/limits.js';
import { type Draft, refuse, respond, takeOut } from './draft.js';
import { abandon, closeEffect, hasStaleEffect, openEffect } from './effects.js';
import { isResumed } from './generations.js';

export const CANCELLED = new TorporError(
  'cancelled',
  'The message was cancelled. Stop working on it.',
).toJSON();
const FOREIGN_EFFECT = new TorporError(
  'cancelled',
  'A fork or a rollback has cancelled this effect. Do not begin it again.',
).toJSON();

const Done = z.object({ state: z.literal('done') });

/** A release has room beyond the agent's limit, as the supervisor makes those too. */
export function hasRoom({ state }: Draft, { op }: Call['operation']): boolean {
  return state.calls.length < LIMITS.openRequests * (op === 'effectRelease' ? 2 : 1);
}

export function addCall(draft: Draft, call: Omit<Call, 'ref'>): void {
  const { calls, counters } = draft.state;
  if (!hasRoom(draft, call.operation))
    throw new TorporError(
      'queue_full',
      `${calls.length} calls are waiting, which is the limit. Await some first.`,
    );
  calls.push({ ref: ++counters.calls, ...call });
}

/** How many calls of this kind the attempt has made. */
export function countOf(turn: Turn | undefined, kind: string): number {
  if (!turn) return 0;
  const count = turn.counts[shortName(kind)];
  if (count !== undefined || Object.keys(turn.counts).length < LIMITS.keysPerAttempt) return count ?? 0;
  throw new TorporError(
    'too_large',
    `An attempt uses at most ${LIMITS.keysPerAttempt} keys of timers and signals. Go on in another message.`,
  );
}

export function raiseCount(turn: Turn | undefined, kind: string): void {
  if (turn) turn.counts[shortName(kind)] = (turn.counts[shortName(kind)] ?? 0) + 1;
}

/** The state goes to the guest with every answer, so it holds a digest in place of each long key. */
function shortName(kind: string): string {
  return createHash('sha256').update(kind).digest('hex').slice(0, 16);
}

export function takeAnswers({ state }: Draft, answers: Answer[]): void {
  for (const { ref, result, error } of answers) {
    const call = state.calls.find((other) => other.ref === ref);
    if (call) call.answer = { error, json: JSON.stringify(result), isDone: Done.safeParse(result).success };
  }
}

/** The agent's resume hooks run before a turn goes on. */
export function passAnswers(draft: Draft): void {
  const { state } = draft;
  const mayTurnGoOn = isResumed(state) || hasStaleEffect(state);
  const ready = takeOut(
    state.calls,
    ({ turn, answer }) => answer !== undefined && (turn === null || mayTurnGoOn),
  );
  for (const call of ready) {
    if (call.answer?.error) fail(draft, call, call.answer.error);
    else succeed(draft, call);
  }
}

export function withdraw(draft: Draft, which: (call: Call) => boolean, error: ErrorBody): void {
  for (const call of takeOut(draft.state.calls, which)) {
    draft.state.counters.withdrawn++;
    fail(draft, call, error);
  }
}

/** Ends the calls that are of no use without their caller. */
export function withdrawCaller(draft: Draft, gone: number): void {
  withdraw(
    draft,
    ({ connection, operation: { op } }) => connection === gone && (op === 'wait' || op === 'effectBegin'),
    CANCELLED,
  );
}

function fail(draft: Draft, { operation, connection }: Call, error: ErrorBody): void {
  // The host may have claimed it, and would keep the rest of the family waiting.
  if (operation.op === 'effectBegin') abandon(draft, operation);
  if (connection !== null) refuse(draft, connection, error);
}

function succeed(draft: Draft, { operation, connection, answer, isCancelled, turn: key }: Call): void {
  const turn = draft.state.turn?.key === key ? draft.state.turn : undefined;
  // Only now, so that a wait that was cut off finds its signal when it is made again.
  if (operation.op === 'wait') raiseCount(turn, `wait/${operation.key}`);
  if (operation.op === 'effectBegin' && !answer?.isDone) openEffect(draft, operation, turn);
  if (operation.op === 'effectDone') closeEffect(draft, operation);
  if (connection === null) return;
  if (isCancelled) return refuse(draft, connection, FOREIGN_EFFECT);
  const hasResult = ['wait', 'effectBegin', 'effectDone', 'timerList'].includes(operation.op);
  respond(draft, connection, hasResult ? { status: 200, json: answer?.json } : undefined);
}
