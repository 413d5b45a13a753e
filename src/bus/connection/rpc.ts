// Plain request and reply in JSON, on subjects that no stream stores.
import { errors, type Msg } from '@nats-io/transport-node';
import type { z } from 'zod';
import { Failure } from '../../../schemas/commands/results.js';
import { messageOf, TorporError, toTorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { decodeJson, parse, parseJson } from '../../../schemas/parsing/parse.js';
import type { HeaderList } from '../../../schemas/values/headers.js';
import type { Sender } from '../../../schemas/values/sender.js';
import type { Request as SignedRequest } from '../senders/signed-text.js';
import { senderHeaders } from '../senders/signer.js';
import { fromHeaders, toHeaders } from '../storage/stream.js';
import { encodeJson } from '../stored.js';
import { CONFIGS } from '../streams/definitions.js';
import type { Connection } from './connection.js';
import { asDenial } from './refusals.js';

const TIMEOUT_MS = 10_000;

/** Matches every subject that Torpor's streams store, and those of the server's own API. */
const RESERVED_SUBJECT = new RegExp(
  `^(${['$JS.>', ...CONFIGS.flatMap(([, { subjects = [] }]) => subjects)]
    .map((subject) => subject.replace(/[.$]/g, '\\$&').replaceAll('*', '[^.]*').replace('>', '.*'))
    .join('|')})$`,
);

/** No answer came. An error that the other end answered with can have the same code. */
export class UnansweredError extends TorporError {}

/** `received` is what `bus.senders` needs to say who sent the request. */
type Handler<Request, Response> = (request: Request, received: SignedRequest) => Promise<Response>;

/** Takes no new requests, and resolves once those that the bus had already passed on are answered. It never rejects. */
export type StopServing = () => Promise<void>;

/** Both ends of one request/reply subject. */
export class Endpoint<Request, Response> {
  constructor(
    private readonly bus: Connection,
    private readonly subject: string,
    private readonly requestSchema: z.ZodType<Request>,
    private readonly responseSchema: z.ZodType<Response>,
  ) {}

  /** Throws `no_host` if nobody serves the subject, and `timeout` if the answer does not come. */
  request(body: Request, timeoutMs = TIMEOUT_MS): Promise<Response> {
    return this.#request(encodeJson(body), [], timeoutMs);
  }

  /** Like `request`, for one that causes an event. Without `sender`, it is from the connection's own user. */
  async requestAs(sender: Sender | undefined, body: Request, timeoutMs = TIMEOUT_MS): Promise<Response> {
    const { bus, subject } = this;
    const request = { subject, data: encodeJson(body), headers: senderHeaders(sender) };
    return this.#request(request.data, await bus.call(() => bus.signer.sign(request)), timeoutMs);
  }

  async #request(data: Uint8Array, list: HeaderList, timeoutMs: number): Promise<Response> {
    const { bus, subject } = this;
    bus.closed.throwIfAborted();
    const headers = list.length > 0 ? toHeaders(list) : undefined;
    const answered = bus.nc.request(subject, data, { timeout: timeoutMs, headers });
    const response = await answered.catch((error: unknown) => {
      if (error instanceof errors.RequestError && error.isNoResponders())
        throw new UnansweredError('no_host', `No host answers on ${subject}.`);
      if (error instanceof errors.TimeoutError)
        throw new UnansweredError('timeout', `No answer came on ${subject} in ${timeoutMs} ms.`);
      throw asDenial(error) ?? new UnansweredError('bus_unavailable', messageOf(error), { cause: error });
    });
    return unwrap(response.data, this.responseSchema, `answer on ${subject}`);
  }

  /**
   * Processes that serve the same subject share its requests. Whatever a request or its handler does, the caller gets
   * an answer or an error, and nothing is thrown into the process.
   */
  serve(handle: Handler<Request, Response>): StopServing {
    const answering = new Set<Promise<unknown>>();
    const subscription = this.bus.nc.subscribe(this.subject, {
      queue: 'hosts',
      callback: (error, message) => {
        // The sender picks the reply subject. Answering on a stored one would overwrite a record with a host's rights.
        if (error || RESERVED_SUBJECT.test(message.reply ?? '')) return;
        // Responding fails only if the connection has closed, and the caller then times out.
        const answered = this.#answer(message, handle)
          .then((response) => message.respond(response))
          .catch(() => undefined)
          .finally(() => answering.delete(answered));
        answering.add(answered);
      },
    });
    return async () => {
      // `unsubscribe` would drop the requests that are on their way here, and their callers would wait for a time-out.
      await subscription.drain().catch(() => undefined);
      await Promise.all(answering);
    };
  }

  async #answer(message: Msg, handle: Handler<Request, Response>): Promise<Uint8Array> {
    const { data, subject } = message;
    const what = `request to ${subject}`;
    try {
      assertBounded(data, what);
      const request = parseJson(this.requestSchema, data.length > 0 ? data : encodeJson({}), what);
      const headers = fromHeaders(() => message.headers);
      const response = encodeJson(await handle(request, { subject, data, headers }));
      if (response.length <= LIMITS.messageBytes) return response;
      throw new TorporError(
        'too_large',
        `The answer on ${subject} has ${response.length} bytes, and a message holds ${LIMITS.messageBytes}. Ask for less at a time.`,
      );
    } catch (error) {
      return encodeJson({ ok: false, error: toTorporError(error).toJSON() });
    }
  }
}

/** Reads `{ ok: true, … }`, and throws the error of `{ ok: false, error }`. */
export function unwrap<T>(data: Uint8Array, schema: z.ZodType<T>, what: string): T {
  const value = decodeJson(data, what, 'internal');
  const failure = Failure.safeParse(value).data;
  if (failure) throw new TorporError(failure.error);
  return parse(schema, value, what, 'internal');
}
