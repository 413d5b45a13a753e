// Sends messages to an agent, and reads its replies.
import { ErrorBody, TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import { tryEncode } from '../../../schemas/parsing/json-bounds.js';
import { parseJson } from '../../../schemas/parsing/parse.js';
import { Generation } from '../../../schemas/values/views.js';
import type { Bus } from '../../bus/bus.js';
import { senderHeaders } from '../../bus/senders/signer.js';
import type { Content } from '../../bus/stored.js';
import { parseVmName, toRequestId } from './ids.js';
import { assertKnown, REQUEST_OPTIONS, type RequestOptions } from './options.js';
import { type Submit, submitAndWait } from './requests.js';

/** Anything but text or bytes is sent as JSON. */
export type MessageBody = string | Uint8Array | object;

export interface PostOptions extends RequestOptions {
  /** Creates the VM from this template if it does not exist. */
  template?: string | undefined;
  /** Creates the VM from this snapshot if it does not exist. */
  snapshot?: string | undefined;
  /** Headers that the agent receives with the message. */
  headers?: Record<string, string> | undefined;
}

export interface SendOptions extends PostOptions {
  /** Receives each chunk that the agent streams, in order, before the reply. */
  onChunk?: ((chunk: Chunk) => unknown) | undefined;
}

/** A streamed part of an agent's answer. */
export interface Chunk {
  /** Counted from 0. If it goes back, after a retry or a recovery, discard the chunks that had this index or a later one. */
  index: number;
  attempt: number;
  data: Uint8Array;
  text(): string;
}

/** An agent's answer. */
export interface Reply {
  /** The id of the message that it answers. */
  id: string;
  data: Uint8Array;
  contentType: string | undefined;
  /** The run of the VM that answered. */
  generation: Generation;
  /** Which attempt at the message succeeded, counted from 1. */
  attempt: number;
  traceparent: string | undefined;
  text(): string;
  json(): unknown;
}

export async function send(bus: Bus, vm: string, message: MessageBody, options: SendOptions): Promise<Reply> {
  assertKnown('send', options, [...REQUEST_OPTIONS, 'template', 'snapshot', 'headers', 'onChunk']);
  const name = parseVmName(vm);
  const id = toRequestId(options.id);
  const submit = prepareMessage(bus, name, message, options);
  const answered = submitAndWait(bus, { kind: 'reply', name, submit }, { ...options, id });
  const { onChunk } = options;
  if (!onChunk) return toReply(await answered);
  return toReply(await bus.chunks.follow(name, id, answered, (chunk) => onChunk(toChunk(chunk))));
}

export function prepareMessage(bus: Bus, vm: string, message: MessageBody, options: PostOptions): Submit {
  // These are left out, as the server or the host would obey them, and might drop the message as a duplicate.
  const headers: HeaderList = Object.entries(options.headers ?? {}).filter(
    ([name]) => !/^(nats-|torpor-(parts|sender|signature)$)/i.test(name),
  );
  headers.push(...senderHeaders(bus.sender));
  if (options.template !== undefined) headers.push([HEADER.template, options.template]);
  if (options.snapshot !== undefined) headers.push([HEADER.snapshot, options.snapshot]);
  const body = typeof message === 'string' ? Buffer.from(message) : message;
  if (!(body instanceof Uint8Array) && headerValue(headers, HEADER.contentType) === undefined)
    headers.push([HEADER.contentType, 'application/json']);
  const data = body instanceof Uint8Array ? body : tryEncode(body);
  if (typeof data === 'string') throw new TorporError('invalid_request', `The message ${data}.`);
  return (requestHeaders, signal) => bus.inbox.send(vm, data, [...requestHeaders, ...headers], signal);
}

/** Throws the reply's error if the message failed. */
export function toReply({ id, headers, data }: Content & { id: string }): Reply {
  const header = (name: string): string | undefined => headerValue(headers, name);
  if (header(HEADER.error) !== undefined)
    throw new TorporError(parseJson(ErrorBody, data, 'failure reply', 'internal'));
  const text = (): string => new TextDecoder().decode(data);
  return {
    id,
    data,
    contentType: header(HEADER.contentType),
    generation: Generation.parse({
      token: header(HEADER.generation),
      counter: Number(header(HEADER.generationCounter)),
    }),
    attempt: Number(header(HEADER.attempt)),
    traceparent: header(HEADER.traceparent),
    text,
    json: (): unknown => JSON.parse(text()),
  };
}

function toChunk({ headers, data }: Content): Chunk {
  const index = Number(headerValue(headers, HEADER.index));
  const attempt = Number(headerValue(headers, HEADER.attempt));
  return { index, attempt, data, text: () => new TextDecoder().decode(data) };
}
