// Taking a message, and what can be done with it.
import { z } from 'zod';
import { Duration, durationMs } from '../../../../schemas/values/duration.js';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import { HEADER } from '../../../../schemas/values/headers.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { Key } from '../../../../schemas/values/names.js';
import type { AttemptResult } from '../../../../schemas/guest/protocol.js';
import {
  type Call,
  contentTypeOf,
  departure,
  HANDLED,
  nextIndex,
  notInProgress,
  queryOf,
  readBody,
  type Routes,
  turnNamed,
} from './call.js';

const WaitQuery = z.strictObject({ key: Key, timeout: Duration.default('never') });

export const MESSAGE_ROUTES: Routes = {
  'GET /next'({ core, response }) {
    const withdraw = core.turns.wait({
      give({ id, attempt, headers, parts }) {
        const bytes = parts.reduce((sum, part) => sum + part.length, 0);
        const own = [HEADER.id, id, HEADER.attempt, String(attempt), 'Content-Length', String(bytes)];
        response.writeHead(200, [...own, ...headers.flat()]);
        for (const part of parts.slice(0, -1)) response.write(part);
        response.end(parts.at(-1));
      },
      drop: () => response.destroy(),
    });
    response.once('close', withdraw);
    return HANDLED;
  },

  'POST /reply/*': (call) =>
    finish(call, (body) => ({
      kind: 'reply',
      body: body.toString('base64'),
      contentType: contentTypeOf(call),
    })),

  'POST /fail/*': (call) =>
    finish(call, (body) => ({
      kind: 'failure',
      code: 'agent_failed',
      message:
        call.core.redactor.redact(body.toString()).trim().slice(0, LIMITS.errorCharacters) ||
        'The agent failed the message.',
      retry: call.query.get('retry') !== 'false',
    })),

  'GET /reply/*'(call) {
    const { standing } = turnNamed(call, call.argument);
    if (standing === undefined)
      throw new TorporError('not_found', 'Only a replayed message has a standing reply.');
    call.response.end(Buffer.from(standing, 'base64'));
    return HANDLED;
  },

  async 'POST /chunk/*'(call) {
    const body = (await readBody(call, LIMITS.chunkBytes)).toString('base64');
    const turn = turnNamed(call, call.argument);
    const index = turn.counts.get('chunk') ?? 0;
    const sent = call.core.requests.add(turn.key, { op: 'chunk', index, attempt: turn.attempt, body });
    nextIndex(turn, 'chunk');
    await sent;
  },

  async 'POST /wait/*'(call) {
    const { requests, turns } = call.core;
    const { key, timeout } = queryOf(call, WaitQuery);
    const turn = turnNamed(call, call.argument);
    if (requests.open.some(({ operation }) => operation.op === 'wait'))
      throw new TorporError('conflict', 'The message is waiting already. Wait for one key at a time.');
    const untilMs = timeout === 'never' ? null : Date.now() + durationMs(timeout);
    const index = turn.counts.get(`wait/${key}`) ?? 0;
    const waited = requests.add(turn.key, { op: 'wait', key, index, untilMs }, departure(call));
    const ending = await waited.finally(turns.park());
    // Only now, so that a wait that was cut off finds its signal when it is made again.
    nextIndex(turn, `wait/${key}`);
    return ending;
  },
};

async function finish(call: Call, toOutcome: (body: Buffer) => AttemptResult): Promise<undefined> {
  const { core, argument: id } = call;
  const outcome = await readBody(call, LIMITS.replyBytes).then(toOutcome, (error: unknown): AttemptResult => {
    if (!hasCode(error, 'too_large')) throw error;
    const message = `The agent's answer is over the limit of ${LIMITS.replyBytes} bytes. Answer with a reference instead.`;
    return { kind: 'failure', code: 'too_large', message, retry: false };
  });
  const status = core.turns.finish(id, outcome);
  core.effects.abandonAll(id);
  if (status === 'unknown') throw notInProgress();
  if (outcome.kind === 'failure' && outcome.code === 'too_large')
    throw new TorporError(outcome.code, outcome.message);
  if (status === 'cancelled') call.response.setHeader('Torpor-Cancelled', 'true');
}
