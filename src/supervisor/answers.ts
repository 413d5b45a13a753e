// How a call ends: with the host's answer, or withdrawn before that.
import { z } from 'zod';
import { type ErrorBody, TorporError } from '../../schemas/errors.js';
import { type Answer, SET_ASIDE } from '../../schemas/guest/agent-requests.js';
import type { Call, Turn } from '../../schemas/guest/supervisor-state.js';
import { CANCELLED, isWait, raiseCount, undoCount } from './calls.js';
import { type Draft, refuse, respond, takeOut } from './draft.js';
import { abandon, closeEffect, hasStaleEffect, openEffect } from './effects.js';
import { isResumed } from './notices.js';

const FOREIGN_EFFECT = new TorporError(
  'cancelled',
  'A fork or a rollback has cancelled this effect. Do not begin it again.',
).toJSON();

const WITH_RESULT: Call['operation']['op'][] = [
  'wait',
  'effectBegin',
  'effectDone',
  'timerList',
  'spawn',
  'fork',
  'post',
  'answers',
  'answerRead',
];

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
    ({ connection, operation }) =>
      connection === gone && (isWait(operation) || operation.op === 'effectBegin'),
    CANCELLED,
  );
}

function fail(draft: Draft, { operation, connection, turn: key }: Call, error: ErrorBody): void {
  // A message that was refused has not been sent, so the agent's next try is the same call.
  if (operation.op === 'post') undoCount(turnWith(draft, key), operation.digest, operation.index);
  // The host may have claimed it, and would keep the rest of the family waiting.
  if (operation.op === 'effectBegin') abandon(draft, operation);
  if (connection !== null) refuse(draft, connection, error);
}

function succeed(draft: Draft, { operation, connection, answer, isCancelled, turn: key }: Call): void {
  const turn = turnWith(draft, key);
  if (turn && operation.op === 'wait' && answer?.json === JSON.stringify(SET_ASIDE)) {
    Object.assign(turn, { phase: 'ended', outcome: { kind: 'aside', connection, wait: operation } });
    return;
  }
  // Only now, so that a wait that was cut off finds its signal when it is made again.
  if (isWait(operation)) raiseCount(turn, `wait/${operation.key}`);
  if (operation.op === 'effectBegin' && !answer?.isDone) openEffect(draft, operation, turn);
  if (operation.op === 'effectDone') closeEffect(draft, operation);
  if (connection === null) return;
  if (isCancelled) return refuse(draft, connection, FOREIGN_EFFECT);
  respond(
    draft,
    connection,
    WITH_RESULT.includes(operation.op) ? { status: 200, json: answer?.json } : undefined,
  );
}

function turnWith({ state: { turn } }: Draft, key: string | null): Turn | undefined {
  return turn?.key === key ? turn : undefined;
}
