// Plain request and reply in JSON, on subjects that no stream stores.
import { errors } from '@nats-io/transport-node';
import type { z } from 'zod';
import { TorporError, toTorporError } from '../../schemas/errors.js';
import { decodeJson, parse, parseJson } from '../../schemas/parse.js';
import { Failure } from '../../schemas/results.js';
import { type Bus, isNoResponders } from './bus.js';
import { encodeJson } from './messages.js';
import { asDenial } from './refusals.js';

const TIMEOUT_MS = 10_000;

/** Hosts that serve the same subject share its requests. Returns the function that stops serving. */
export function serve<T>(
  bus: Bus,
  subject: string,
  schema: z.ZodType<T>,
  handle: (request: T) => Promise<object>,
): () => void {
  const answer = async (data: Uint8Array): Promise<object> => {
    try {
      return await handle(
        parseJson(schema, data.length > 0 ? data : encodeJson({}), `request to ${subject}`),
      );
    } catch (error) {
      return { ok: false, error: toTorporError(error).toJSON() };
    }
  };
  const subscription = bus.nc.subscribe(subject, {
    queue: 'hosts',
    callback: (error, message) => {
      if (error) return;
      void answer(message.data).then(
        (response) => bus.nc.isClosed() || message.respond(encodeJson(response)),
      );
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
