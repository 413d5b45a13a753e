// Messages for an agent, with or without a wait for the answer.
import { after, durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import { tryEncode } from '../../../schemas/parsing/json-bounds.js';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Bus } from '../../bus/bus.js';
import { partsOf, readPart, submitMessage } from '../../bus/repositories/parts.js';
import { type Chunk, withChunks } from './chunks.js';
import { toRequestId } from './ids.js';
import { type Reply, toReply } from './reply.js';
import { ask, ownHeaders, type RequestOptions, type Submit } from './requests.js';

/** Anything but text or bytes is sent as JSON. */
export type Body = string | Uint8Array | object;

export interface PostOptions extends RequestOptions {
  /** Creates the VM from this template if it does not exist. */
  template?: string | undefined;
  /** Creates the VM from this snapshot if it does not exist. */
  snapshot?: string | undefined;
  /** The agent gets these. */
  headers?: Record<string, string> | undefined;
}

export interface SendOptions extends PostOptions {
  /** Gets each part that the agent streams, in order, before the reply. */
  onChunk?: ((chunk: Chunk) => unknown) | undefined;
}

export async function send(bus: Bus, vm: string, message: Body, options: SendOptions): Promise<Reply> {
  const [name, id] = [parse(Name, vm, 'VM name'), toRequestId(options.id)];
  const asked = ask(
    bus,
    { kind: 'reply', name, submit: messageTo(bus, name, message, options) },
    { ...options, id },
  );
  return toReply(id, await (options.onChunk ? withChunks(bus, name, id, options.onChunk, asked) : asked));
}

export function messageTo(bus: Bus, vm: string, message: Body, options: PostOptions): Submit {
  // To the server or the host these are orders, such as to drop the message as a duplicate.
  const headers: HeaderList = Object.entries(options.headers ?? {}).filter(
    ([name]) => !/^(nats-|torpor-parts$)/i.test(name),
  );
  if (options.template !== undefined) headers.push([HEADER.template, options.template]);
  if (options.snapshot !== undefined) headers.push([HEADER.snapshot, options.snapshot]);
  const isJson = typeof message !== 'string' && !(message instanceof Uint8Array);
  if (isJson && !headers.some(([name]) => /^content-type$/i.test(name)))
    headers.push([HEADER.contentType, 'application/json']);
  const data =
    typeof message === 'string'
      ? Buffer.from(message)
      : message instanceof Uint8Array
        ? message
        : tryEncode(message);
  if (typeof data === 'string') throw new TorporError('invalid_request', `The message ${data}.`);
  return (own, signal) => submitMessage(bus, vm, data, [...own, ...headers], signal);
}

/** Gives the id once the bus has stored the request. After a failure it may still have, so repeat it with the same id. */
export async function post(submit: Submit, options: RequestOptions): Promise<string> {
  const { wait = '30s', signal } = options;
  const [id, ending] = [toRequestId(options.id), new AbortController()];
  signal?.throwIfAborted();
  const stop = (): void => ending.abort(signal?.reason);
  const stopTimer = after(durationMs(parse(PositiveDuration, wait, 'wait')), () => {
    ending.abort(
      new TorporError(
        'bus_unavailable',
        `The bus did not confirm the request within ${wait}. Send it again.`,
      ),
    );
  });
  signal?.addEventListener('abort', stop);
  try {
    const ended = new Promise((resolve) => ending.signal.addEventListener('abort', resolve));
    await Promise.race([submit(ownHeaders(id, options), ending.signal), ended]);
    ending.signal.throwIfAborted();
    return id;
  } finally {
    stopTimer();
    signal?.removeEventListener('abort', stop);
  }
}

/** Of a message that may have been sent in parts. */
export async function wholeBody(
  bus: Bus,
  vm: string,
  { headers, data }: { headers: HeaderList; data: Uint8Array },
): Promise<Uint8Array> {
  const pieces: Uint8Array[] = [];
  try {
    const parts = partsOf(headers);
    if (!parts) return data;
    for (let index = 0; index < parts.count; index++) pieces.push(await readPart(bus, vm, parts, index));
  } catch (error) {
    // That is why it is a dead letter, which must still be readable.
    if (!(error instanceof TorporError) || error.retryable || error.code === 'forbidden') throw error;
  }
  return Buffer.concat(pieces);
}
