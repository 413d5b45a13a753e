// Taking a message, and what can be done with it.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import type { AttemptFailure } from '../../../schemas/guest/protocol.js';
import type { SupervisorState, Turn } from '../../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../../schemas/limits.js';
import { Duration, durationMs } from '../../../schemas/values/duration.js';
import { Key } from '../../../schemas/values/names.js';
import { abandonAside } from '../asides.js';
import { addCall, countOf, isWait, raiseCount } from '../calls.js';
import { respond } from '../draft.js';
import { abandonEffects } from '../effects.js';
import { expectOverlaps } from '../stopping.js';
import { finish } from '../turns.js';
import { bodyOf, type HttpCall, notInProgress, queryOf, type Routes, turnNamed } from './call.js';

const WaitQuery = z.strictObject({
  key: Key,
  timeout: Duration.default('never'),
  aside: z.stringbool().optional(),
});

const TOO_LARGE: AttemptFailure = {
  kind: 'failure',
  code: 'too_large',
  message: `The agent's answer is over the limit of ${LIMITS.replyBytes} bytes. Answer with a reference instead.`,
  retry: false,
};

export const MESSAGE_ROUTES: Routes = {
  'GET /next'({ draft: { state, outputs }, connection, isGone }) {
    if (isGone) {
      outputs.push({ do: 'close', connection });
      return;
    }
    state.agent.stuckAtMs = null;
    state.agent.hasAsked = true;
    state.waiters.push(connection);
  },

  'POST /reply/*': (call) => answer(call, true),
  'POST /fail/*': (call) => answer(call, false),

  'GET /reply/*'(call) {
    turnNamed(call, call.argument);
    const { readers } = call.draft.state;
    if (readers.length >= LIMITS.replyReaders)
      throw new TorporError(
        'queue_full',
        `${readers.length} calls wait for the standing reply, which is the limit. Await one first.`,
      );
    readers.push(call.connection);
  },

  'POST /chunk/*'(call) {
    const { draft, connection } = call;
    bodyOf(call, LIMITS.chunkBytes);
    const turn = turnNamed(call, call.argument);
    const operation = {
      op: 'chunk',
      index: countOf(turn, 'chunk'),
      attempt: turn.attempt,
      body: '',
    } as const;
    addCall(draft, { connection, turn: turn.key, operation });
    raiseCount(turn, 'chunk');
  },

  'POST /wait/*'(call) {
    const { draft, connection, wallMs } = call;
    const { key, timeout, aside } = queryOf(call, WaitQuery);
    if (aside) expectOverlaps(draft.state);
    const turn = turnNamed(call, call.argument);
    if (draft.state.calls.some(({ operation }) => operation.op === 'wait'))
      throw new TorporError('conflict', 'The message is waiting already. Wait for one key at a time.');
    if (aside) assertMaySetAside(draft.state, turn);
    const untilMs = timeout === 'never' ? null : wallMs + durationMs(timeout);
    const operation = {
      op: 'wait',
      key,
      index: countOf(turn, `wait/${key}`),
      untilMs,
      ...(aside && { aside }),
    } as const;
    addCall(draft, { connection, turn: turn.key, operation });
  },
};

/** Other messages run meanwhile, so nothing of this one may be left half done. */
function assertMaySetAside({ asides, calls, effects }: SupervisorState, turn: Turn): void {
  if (asides.length >= LIMITS.asides)
    throw new TorporError(
      'queue_full',
      `${LIMITS.asides} messages are set aside, which is the limit. Signal or cancel one first.`,
    );
  const isBusy = calls.some(({ operation }) => isWait(operation) || operation.op === 'effectBegin');
  if (isBusy || effects.some(({ messageId }) => messageId === turn.id))
    throw new TorporError(
      'conflict',
      'A message cannot be set aside during an effect, or while it waits for answers. Let those end first.',
    );
}

/** An answer that is accepted gets its response only once the worker has stored it. */
function answer({ draft, connection, request, argument: id, query }: HttpCall, isReply: boolean): void {
  const isTooLarge = (request.body?.length ?? Infinity) > LIMITS.replyBytes;
  const kept = {
    kind: 'kept',
    connection,
    isReply,
    retry: query.get('retry') !== 'false',
    isOrphaned: false,
  } as const;
  const status = finish(draft, id, isTooLarge ? TOO_LARGE : kept);
  abandonEffects(draft, ({ messageId }) => messageId === id);
  if (status === 'unknown' && abandonAside(draft, id))
    throw new TorporError(
      'conflict',
      'The message is set aside, so this answer is dropped, and its handler runs again when the wait ends. Await the wait before anything else.',
    );
  if (status === 'unknown') throw notInProgress();
  if (isTooLarge) throw new TorporError(TOO_LARGE.code, TOO_LARGE.message);
  if (status === 'cancelled') respond(draft, connection, { status: 204, isCancelled: true });
}
