// What the host keeps for the agent on the bus: effects, timers and the outbox.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import type { Operation } from '../../../schemas/guest/agent-requests.js';
import { LIMITS } from '../../../schemas/limits.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { parseJson, quote } from '../../../schemas/parsing/parse.js';
import { EffectResult, EffectScope } from '../../../schemas/values/effects.js';
import { Schedule } from '../../../schemas/values/timers.js';
import { addCall, countOf, raiseCount } from '../calls.js';
import { beginEffect, finishEffect, releaseEffect } from '../effects.js';
import { bodyOf, contentTypeOf, keyOf, queryOf, type Routes, turnOf } from './call.js';

const EffectQuery = z.strictObject({ scope: EffectScope.default('vm') });
const ReleaseQuery = EffectQuery.extend({ done: z.literal('false').optional() });

export const JOURNAL_ROUTES: Routes = {
  'POST /effects/*'(call) {
    beginEffect(
      call.draft,
      call.connection,
      { key: keyOf(call), ...queryOf(call, EffectQuery) },
      turnOf(call),
    );
  },

  'PUT /effects/*'(call) {
    const key = keyOf(call);
    const what = `result of the effect ${quote(key)}, which has happened,`;
    resultIn(bodyOf(call, LIMITS.effectResultBytes, `The ${what}`), what);
    finishEffect(call.draft, call.connection, { key, ...queryOf(call, EffectQuery) });
  },

  'DELETE /effects/*'(call) {
    const { scope, done } = queryOf(call, ReleaseQuery);
    releaseEffect(call.draft, call.connection, { key: keyOf(call), scope }, done === 'false');
  },

  'PUT /timers/*'(call) {
    const { draft, connection, request } = call;
    bodyOf(call, LIMITS.timerBytes);
    const [key, schedule, turn] = [keyOf(call), queryOf(call, Schedule), turnOf(call)];
    const [index, contentType] = [countOf(turn, `timer/${key}`), contentTypeOf(request)];
    const operation = { op: 'timerSet', key, schedule, index, body: '', contentType } as const;
    addCall(draft, { connection, turn: turn?.key ?? null, operation });
    raiseCount(turn, `timer/${key}`);
  },

  'DELETE /timers/*'(call) {
    const operation = { op: 'timerDelete', key: keyOf(call) } as const;
    addCall(call.draft, { connection: call.connection, turn: turnOf(call)?.key ?? null, operation });
  },

  'GET /timers'({ draft, connection }) {
    addCall(draft, { connection, turn: null, operation: { op: 'timerList' } });
  },

  'POST /outbox'(call) {
    const { draft, connection, request } = call;
    bodyOf(call, LIMITS.outboxBytes);
    const turn = turnOf(call);
    const [index, contentType] = [countOf(turn, 'outbox'), contentTypeOf(request)];
    addCall(draft, {
      connection,
      turn: turn?.key ?? null,
      operation: { op: 'outbox', index, body: '', contentType },
    });
    raiseCount(turn, 'outbox');
  },
};

const BODY_BYTES: Partial<Record<Operation['op'], number>> = {
  chunk: LIMITS.chunkBytes,
  effectDone: LIMITS.effectResultBytes,
  outbox: LIMITS.outboxBytes,
  timerSet: LIMITS.timerBytes,
  spawn: LIMITS.optionsBytes,
  fork: LIMITS.optionsBytes,
  post: LIMITS.postBytes,
};

/** Completes an operation of the state with the body of its request. The guest may have swapped that for another. */
export function withBody(operation: Operation, body: Buffer): Operation {
  if (body.length > (BODY_BYTES[operation.op] ?? Infinity))
    throw new TorporError('too_large', 'a request has grown since it was taken in');
  if (operation.op === 'effectDone') return { ...operation, result: resultIn(body, 'result') };
  return 'body' in operation ? { ...operation, body: body.toString('base64') } : operation;
}

function resultIn(body: Buffer, what: string): unknown {
  assertBounded(body, what);
  return body.length === 0 ? undefined : parseJson(EffectResult, body, 'result');
}
