// How a call ends: with the host's answer, or withdrawn before that.
import { z } from 'zod';
import { type ErrorBody, TorporError } from '../../schemas/errors.js';
import type { Answer } from '../../schemas/guest/agent-requests.js';
import type { Call } from '../../schemas/guest/supervisor-state.js';
import { CANCELLED, raiseCount } from './calls.js';
import { type Draft, refuse, respond, takeOut } from './draft.js';
import { abandon, closeEffect, hasStaleEffect, openEffect } from './effects.js';
import { isResumed } from './notices.js';

const FOREIGN_EFFECT = new TorporError(
  'cancelled',
  'A fork or a rollback has cancelled this effect. Do not begin it again.',
).toJSON();

const Done = z.object({ state: z.literal('done') });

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
