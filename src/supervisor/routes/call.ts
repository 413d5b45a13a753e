// One HTTP call of the agent's, and the ways to read it.
import type { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { ContentType } from '../../../schemas/guest/agent-requests.js';
import type { Turn } from '../../../schemas/guest/supervisor-state.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { Key } from '../../../schemas/values/names.js';
import { CANCELLED } from '../calls.js';
import type { Draft } from '../draft.js';
import type { Request } from '../http/request-reader.js';
import { isStopping } from '../stopping.js';
import { activeTurn } from '../turns.js';

/** As a `Torpor-Id`, it says that a call is no part of the message in progress. */
const BACKGROUND = '_';

export interface HttpCall {
  draft: Draft;
  connection: number;
  request: Request;
  /** What follows the route's name in the path. */
  argument: string;
  query: URLSearchParams;
  isGone: boolean;
  wallMs: number;
}

/** A route responds, leaves its connection in the state to be answered later, or throws a refusal. */
export type Routes = Record<string, ((call: HttpCall) => void) | undefined>;

export function keyOf({ argument }: HttpCall): string {
  return parse(Key, argument, 'key in the path');
}

export function queryOf<T>({ query }: HttpCall, schema: z.ZodType<T>): T {
  return parse(schema, Object.fromEntries(query), 'query');
}

export function contentTypeOf({ headers }: Request): string | undefined {
  return ContentType.safeParse(headers.get('content-type')).data;
}

export function turnNamed({ draft: { state } }: HttpCall, id: string): Turn {
  const turn = activeTurn(state);
  if (turn?.id === id) return turn;
  throw id === state.cancelledId || isStopping(state, id) ? new TorporError(CANCELLED) : notInProgress();
}

/** Without the header, a call is part of whatever message is in progress. */
export function turnOf(call: HttpCall): Turn | undefined {
  const id = call.request.headers.get('torpor-id');
  if (id === BACKGROUND) return undefined;
  return id === undefined ? activeTurn(call.draft.state) : turnNamed(call, id);
}

export function notInProgress(): TorporError {
  return new TorporError(
    'conflict',
    'No message with this id is in progress. Use the Torpor-Id from GET /next.',
  );
}

export function bodyOf({ request: { body } }: HttpCall, mostBytes: number, what = 'The body'): Buffer {
  if (body && body.length <= mostBytes) return body;
  throw new TorporError(
    'too_large',
    `${what} is over the limit of ${mostBytes} bytes. Pass a reference instead.`,
  );
}
