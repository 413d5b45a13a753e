// What the host keeps for the agent on the bus: effects, timers and the outbox.
import { z } from 'zod';
import { EffectResult, EffectScope } from '../../../../schemas/values/effects.js';
import { assertBounded } from '../../../../schemas/parsing/json-bounds.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { parseJson, quote } from '../../../../schemas/parsing/parse.js';
import { Schedule } from '../../../../schemas/values/timers.js';
import {
  contentTypeOf,
  departure,
  keyOf,
  nextIndex,
  queryOf,
  readBody,
  type Routes,
  turnOf,
} from './call.js';

const EffectQuery = z.strictObject({ scope: EffectScope.default('vm') });
const ReleaseQuery = EffectQuery.extend({ done: z.literal('false').optional() });

export const JOURNAL_ROUTES: Routes = {
  'POST /effects/*': (call) =>
    call.core.effects.begin(
      { key: keyOf(call), ...queryOf(call, EffectQuery) },
      turnOf(call),
      departure(call),
    ),

  async 'PUT /effects/*'(call) {
    const what = `result of the effect ${quote(keyOf(call))}, which has happened,`;
    const body = await readBody(call, LIMITS.effectResultBytes, `The ${what}`);
    assertBounded(body, what);
    const result = body.length === 0 ? undefined : parseJson(EffectResult, body, 'result');
    return call.core.effects.finish({ key: keyOf(call), ...queryOf(call, EffectQuery) }, result);
  },

  async 'DELETE /effects/*'(call) {
    const { scope, done } = queryOf(call, ReleaseQuery);
    await call.core.effects.release({ key: keyOf(call), scope }, done === 'false');
  },

  async 'PUT /timers/*'(call) {
    const body = (await readBody(call, LIMITS.timerBytes)).toString('base64');
    const [key, schedule, turn] = [keyOf(call), queryOf(call, Schedule), turnOf(call)];
    const index = nextIndex(turn, `timer/${key}`);
    await call.core.requests.add(turn?.key ?? null, {
      op: 'timerSet',
      key,
      schedule,
      index,
      body,
      contentType: contentTypeOf(call),
    });
  },

  async 'DELETE /timers/*'(call) {
    await call.core.requests.add(turnOf(call)?.key ?? null, { op: 'timerDelete', key: keyOf(call) });
  },

  'GET /timers': ({ core }) => core.requests.add(null, { op: 'timerList' }),

  async 'POST /outbox'(call) {
    const body = (await readBody(call, LIMITS.outboxBytes)).toString('base64');
    const turn = turnOf(call);
    const index = nextIndex(turn, 'outbox');
    await call.core.requests.add(turn?.key ?? null, {
      op: 'outbox',
      index,
      body,
      contentType: contentTypeOf(call),
    });
  },
};
