// Hearing of sleep, and having a say in it.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { NoticeType } from '../../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../../schemas/limits.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { respond, takeOut } from '../draft.js';
import { acknowledge, listen } from '../notices.js';
import { keyOf, queryOf, type Routes } from './call.js';

const HoldQuery = z.strictObject({ ttl: PositiveDuration.default('1m') });
const Types = z.string().transform((text) => [...new Set(text.split(','))]);
const ListenQuery = z.object({
  ack: z.string().optional(),
  only: Types.pipe(z.array(NoticeType)).optional(),
});

export const LIFECYCLE_ROUTES: Routes = {
  'GET /lifecycle'(call) {
    const { ack, only } = queryOf(call, ListenQuery);
    listen(call.draft, { connection: call.connection, acknowledges: ack !== 'false', only });
  },

  'POST /ack/*'({ draft, connection, argument }) {
    acknowledge(draft, argument);
    respond(draft, connection);
  },

  'PUT /holds/*'(call) {
    const { holds, nowMs } = call.draft.state;
    const [key, ttlMs] = [keyOf(call), durationMs(queryOf(call, HoldQuery).ttl)];
    if (ttlMs > LIMITS.holdMs)
      throw new TorporError(
        'invalid_request',
        `A hold lasts at most ${LIMITS.holdMs / 60_000}m. Renew it to stay awake longer.`,
      );
    takeOut(holds, (hold) => hold.key === key);
    if (holds.length >= LIMITS.holds)
      throw new TorporError('queue_full', `A VM has at most ${LIMITS.holds} holds. Release one first.`);
    holds.push({ key, untilMs: nowMs + ttlMs });
    respond(call.draft, call.connection);
  },

  'DELETE /holds/*'(call) {
    const key = keyOf(call);
    takeOut(call.draft.state.holds, (hold) => hold.key === key);
    respond(call.draft, call.connection);
  },

  'POST /sleep'({ draft, connection }) {
    draft.state.generation.sleepAsked = true;
    respond(draft, connection);
  },
};
