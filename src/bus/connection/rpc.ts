// Plain request and reply in JSON, on subjects that no stream stores.
import { errors } from '@nats-io/transport-node';
import type { z } from 'zod';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { LIMITS } from '../../../schemas/limits.js';
import { decodeJson, parse, parseJson } from '../../../schemas/parsing/parse.js';
import { Failure } from '../../../schemas/commands/results.js';
import { type Bus, isNoResponders } from '../bus.js';
import { encodeJson } from '../storage/messages.js';
import { asDenial } from './refusals.js';
import { CONFIGS } from '../streams/definitions.js';

const TIMEOUT_MS = 10_000;

/** Matches every subject that Torpor's streams store, and those of the server's own API. */
const RESERVED_SUBJECT = new RegExp(
  `^(${['$JS.>', ...CONFIGS.flatMap(([, { subjects = [] }]) => subjects)]
    .map((subject) => subject.replace(/[.$]/g, '\\$&').replaceAll('*', '[^.]*').replace('>', '.*'))
    .join('|')})$`,
);

/**
 * Hosts that serve the same subject share its requests. Whatever a request or its handler does, the caller gets an
 * answer or an error, and nothing is thrown into the process. Returns the function that stops serving.
 */
export function serve<T>(
  bus: Bus,
  subject: string,
  schema: z.ZodType<T>,
  handle: (request: T) => Promise<object>,
): () => void {
  const answer = async (data: Uint8Array): Promise<Uint8Array> => {
    try {
      assertBounded(data, `request to ${subject}`);
      const asked = parseJson(schema, data.length > 0 ? data : encodeJson({}), `request to ${subject}`);
      const response = encodeJson(await handle(asked));
      if (response.length <= LIMITS.messageBytes) return response;
      throw new TorporError(
        'too_large',
        `The answer on ${subject} has ${response.length} bytes, and a message holds ${LIMITS.messageBytes}. Ask for less at a time.`,
      );
    } catch (error) {
      return encodeJson({ ok: false, error: toTorporError(error).toJSON() });
    }
  };
  const subscription = bus.nc.subscribe(subject, {
    queue: 'hosts',
    callback: (error, message) => {
      // An answer on a stored subject would overwrite a record with the rights of a host.
      if (error || RESERVED_SUBJECT.test(message.reply ?? '')) return;
      // Only a connection that has closed refuses the answer, and the caller then times out.
      answer(message.data)
        .then((response) => message.respond(response))
        .catch(() => undefined);
    },
  });
  return () => {
    subscription.unsubscribe();
  };
}

/** Throws `no_host` if nobody serves the subject, and `timeout` if the answer does not come. */
export async function request<T>(
  bus: Bus,
  subject: string,
  body: object,
  schema: z.ZodType<T>,
  timeoutMs = TIMEOUT_MS,
): Promise<T> {
  bus.closed.throwIfAborted();
  const response = await bus.nc
    .request(subject, encodeJson(body), { timeout: timeoutMs })
    .catch((error: unknown) => {
      if (isNoResponders(error)) throw new TorporError('no_host', `No host answers on ${subject}.`);
      if (error instanceof errors.TimeoutError)
        throw new TorporError('timeout', `No answer came on ${subject} in ${timeoutMs} ms.`);
      throw asDenial(error) ?? toTorporError(error, 'bus_unavailable');
    });
  return unwrap(response.data, schema, `answer on ${subject}`);
}

/** Reads `{ ok: true, … }`, and throws the error of `{ ok: false, error }`. */
export function unwrap<T>(data: Uint8Array, schema: z.ZodType<T>, what: string): T {
  const value = decodeJson(data, what, 'internal');
  const failure = Failure.safeParse(value).data;
  if (failure) throw new TorporError(failure.error);
  return parse(schema, value, what, 'internal');
}
