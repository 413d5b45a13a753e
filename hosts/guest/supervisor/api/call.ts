// One HTTP call of the agent's, and the ways to read it.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { z } from 'zod';
import { TorporError } from '../../../../schemas/errors.js';
import { Key } from '../../../../schemas/values/names.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import { ContentType } from '../../../../schemas/guest/agent-requests.js';
import { cancelled, type Core } from '../core.js';
import type { Active } from '../turns.js';

/** As a `Torpor-Id`, it says that a call is no part of the message in progress. */
const BACKGROUND = '_';

export interface Call {
  core: Core;
  request: IncomingMessage;
  response: ServerResponse;
  /** What follows the route's name in the path. */
  argument: string;
  query: URLSearchParams;
}

/** A route that has answered by itself returns this. Otherwise undefined is 204, and the rest is JSON. */
export const HANDLED = Symbol('handled');
export type Routes = Record<string, ((call: Call) => unknown) | undefined>;

export function keyOf({ argument }: Call): string {
  return parse(Key, argument, 'key in the path');
}

export function queryOf<T>({ query }: Call, schema: z.ZodType<T>): T {
  return parse(schema, Object.fromEntries(query), 'query');
}

export function contentTypeOf({ request }: Call): string | undefined {
  return ContentType.safeParse(request.headers['content-type']).data;
}

export function turnNamed({ core: { turns } }: Call, id: string): Active {
  if (turns.active?.id === id) return turns.active;
  throw turns.wasCancelled(id) ? cancelled() : notInProgress();
}

/** Without the header, a call is part of whatever message is in progress. */
export function turnOf(call: Call): Active | undefined {
  const id = call.request.headers['torpor-id'];
  if (id === BACKGROUND) return undefined;
  return typeof id === 'string' ? turnNamed(call, id) : call.core.turns.active;
}

export function notInProgress(): TorporError {
  return new TorporError(
    'conflict',
    'No message with this id is in progress. Use the Torpor-Id from GET /next.',
  );
}

/** How many calls of this kind the attempt made before. */
export function nextIndex(turn: Active | undefined, kind: string): number {
  const index = turn?.counts.get(kind) ?? 0;
  turn?.counts.set(kind, index + 1);
  return index;
}

/** Aborted if the caller goes away unanswered. */
export function departure({ response }: Call): AbortSignal {
  const gone = new AbortController();
  response.once('close', () => {
    if (!response.writableEnded) gone.abort();
  });
  return gone.signal;
}

/** A body over the limit is read to its end, so that the sender sees the refusal. */
export function readBody({ request }: Call, mostBytes: number, what = 'The body'): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const pieces: Buffer[] = [];
    let bytes = 0;
    request.on('data', (piece: Buffer) => {
      bytes += piece.length;
      if (bytes <= mostBytes) pieces.push(piece);
    });
    request.once('error', reject).once('end', () => {
      if (bytes <= mostBytes) resolve(Buffer.concat(pieces));
      else
        reject(
          new TorporError(
            'too_large',
            `${what} is over the limit of ${mostBytes} bytes. Pass a reference instead.`,
          ),
        );
    });
  });
}
