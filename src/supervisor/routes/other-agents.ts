// Starting other agents, sending them messages, and waiting for their answers. The host decides what is allowed.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import type { OperationOf } from '../../../schemas/guest/agent-requests.js';
import { Posted, PostedList } from '../../../schemas/guest/other-agents.js';
import { LIMITS } from '../../../schemas/limits.js';
import { parse, parseJson } from '../../../schemas/parsing/parse.js';
import { Duration, durationMs } from '../../../schemas/values/duration.js';
import { Key, Name } from '../../../schemas/values/names.js';
import { addCall, countOf, raiseCount } from '../calls.js';
import { bodyOf, contentTypeOf, type HttpCall, queryOf, type Routes, turnOf } from './call.js';

const LONGEST_WAIT = `${LIMITS.outcomeDays}d`;

const CallQuery = z.strictObject({ key: Key.optional() });
const PostQuery = CallQuery.extend({ asks: z.literal('true').optional() });
const ReadQuery = z.strictObject({ from: z.coerce.number().int().min(0).default(0) });
const WaitQuery = z.strictObject({
  timeout: Duration.default(LONGEST_WAIT).refine(
    (timeout) => durationMs(timeout) <= durationMs(LONGEST_WAIT),
    `must be at most ${LONGEST_WAIT}, as the bus keeps an answer no longer`,
  ),
});

type Numbered = OperationOf<'spawn' | 'fork' | 'deleteChild' | 'post'>;
type Unnumbered<T = Numbered> = T extends Numbered ? Omit<T, 'digest' | 'index' | 'isKeyed'> : never;

export const OTHER_AGENT_ROUTES: Routes = {
  'POST /children': (call) => start(call, 'spawn'),
  'POST /forks': (call) => start(call, 'fork'),

  'DELETE /children/*'(call) {
    addNumbered(call, { op: 'deleteChild', vm: nameOf(call) }, undefined, Buffer.alloc(0));
  },

  'POST /inbox/*'(call) {
    const body = bodyOf(call, LIMITS.postBytes);
    const { key, asks } = queryOf(call, PostQuery);
    const contentType = contentTypeOf(call.request);
    addNumbered(
      call,
      { op: 'post', vm: nameOf(call), asks: asks !== undefined, body: '', contentType },
      key,
      body,
    );
  },

  'POST /answers'(call) {
    const { draft, connection, wallMs } = call;
    const posts = parseJson(PostedList, bodyOf(call, LIMITS.optionsBytes), 'list of posted messages');
    const untilMs = wallMs + durationMs(queryOf(call, WaitQuery).timeout);
    const turn = turnOf(call);
    if (!turn)
      throw new TorporError('conflict', 'Only a message in progress can wait for answers. Use post().');
    const open = draft.state.calls.flatMap(({ operation }) =>
      operation.op === 'answers' ? operation.posts : [],
    );
    if (open.length + posts.length > LIMITS.awaitedAnswers)
      throw new TorporError(
        'queue_full',
        `A message waits for at most ${LIMITS.awaitedAnswers} answers at a time. Await some first.`,
      );
    const key = `answers/${digestOf(JSON.stringify(posts))}`;
    const operation = { op: 'answers', key, index: countOf(turn, `wait/${key}`), untilMs, posts } as const;
    addCall(draft, { connection, turn: turn.key, operation });
  },

  // It belongs to no turn, so that its answer is passed on at once, and never kept in the state.
  'GET /answers/*'(call) {
    const [vm, id] = call.argument.split('/');
    const posted = parse(Posted, { vm, id }, 'path');
    const operation = { op: 'answerRead', posted, ...queryOf(call, ReadQuery) } as const;
    addCall(call.draft, { connection: call.connection, turn: null, operation });
  },
};

function start(call: HttpCall, op: 'spawn' | 'fork'): void {
  addNumbered(call, { op, body: '' }, queryOf(call, CallQuery).key, bodyOf(call, LIMITS.optionsBytes));
}

/**
 * A call is known by what it says, and by how many equal calls the attempt has made. Its place among all calls would
 * not do: a later attempt may ask something else first, and would get the answer to the wrong question.
 */
function addNumbered(call: HttpCall, operation: Unnumbered, key: string | undefined, body: Buffer): void {
  const turn = turnOf(call);
  const target = 'vm' in operation ? operation.vm : null;
  const digest = digestOf(JSON.stringify([operation.op, target, key ?? null]), key === undefined ? body : '');
  const index = key === undefined ? countOf(turn, digest) : 0;
  const numbered = { ...operation, digest, index, isKeyed: key !== undefined };
  addCall(call.draft, { connection: call.connection, turn: turn?.key ?? null, operation: numbered });
  if (key === undefined) raiseCount(turn, digest);
}

function nameOf({ argument }: HttpCall): string {
  return parse(Name, argument, "VM's name");
}

function digestOf(text: string, more: Buffer | string = ''): string {
  return createHash('sha256').update(text).update(more).digest('hex').slice(0, 32);
}
