// The JetStream calls that repositories are built from. Reads go to the stream's leader, and writes await a receipt.
import type { JsMsg, MsgRequest, StoredMsg, StreamInfo } from '@nats-io/jetstream';
import { headers as makeHeaders, type MsgHdrs } from '@nats-io/transport-node';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import { isSamePosition, type Position } from '../../../schemas/records/position.js';
import type { Connection } from '../connection/connection.js';
import { isJetStreamError, isStreamFull } from '../connection/errors.js';
import type { Message } from '../stored.js';

export function lastMessage(bus: Connection, stream: string, subject: string): Promise<Message | undefined> {
  return getMessage(bus, stream, { last_by_subj: subject });
}

/** The first message on `subject` at or after `seq`. */
export function nextMessage(
  bus: Connection,
  stream: string,
  subject: string,
  seq = 0,
): Promise<Message | undefined> {
  // The client's types lack this form of the request.
  const request = { seq: Math.max(seq, 1), next_by_subj: subject };
  return getMessage(bus, stream, request);
}

/** Each message on `subject`, which may have wildcards, from `seq` on. */
export async function* eachMessage(
  bus: Connection,
  stream: string,
  subject: string,
  seq = 0,
): AsyncGenerator<Message> {
  for (let message; (message = await nextMessage(bus, stream, subject, seq)); seq = message.position.seq + 1)
    yield message;
}

export async function getMessage(
  bus: Connection,
  stream: string,
  request: MsgRequest,
): Promise<Message | undefined> {
  const stored = await bus.call(() => bus.jsm.streams.getMessage(stream, request));
  return stored ? fromStored(stored) : undefined;
}

/** The message at a position. The time is compared too, because a bus that lost its tail reuses sequences. */
export async function messageAt(
  bus: Connection,
  stream: string,
  position: Position,
): Promise<Message | undefined> {
  const message = await getMessage(bus, stream, { seq: position.seq });
  return message && isSamePosition(message.position, position) ? message : undefined;
}

/**
 * Deletes a message, unless it is the newest of several on its subject. In that case it returns the oldest of those,
 * and the caller must try again later. When a subject is down to one message, nats-server 2.10.27 assumes that this is
 * the newest that it had, and a read by subject then misses an older one. So a queue must not lose its newest early.
 */
export async function deleteUnlessNewest(
  bus: Connection,
  stream: string,
  { subject, position: { seq } }: Message,
): Promise<Message | undefined> {
  const oldest = await nextMessage(bus, stream, subject, 0);
  if (oldest && oldest.position.seq < seq && !(await nextMessage(bus, stream, subject, seq + 1)))
    return oldest;
  await deleteMessage(bus, stream, seq);
  return undefined;
}

/** Use this for a subject's only or oldest message, and `deleteUnlessNewest` for any other. */
export function deleteMessage(bus: Connection, stream: string, seq: number): Promise<void> {
  return bus.call(async () => {
    try {
      await bus.jsm.streams.deleteMessage(stream, seq, false);
    } catch (error) {
      // A message that is gone already is reported as a failure, and in several ways.
      if (!isJetStreamError(error, 'deleteFailed', 'noMessage', 'sequenceNotFound')) throw error;
      if (await bus.jsm.streams.getMessage(stream, { seq })) throw error;
    }
  });
}

/** Deletes every message on `subject`, which may have wildcards, oldest first. */
export async function deleteAll(bus: Connection, stream: string, subject: string): Promise<void> {
  for await (const { position } of eachMessage(bus, stream, subject))
    await deleteMessage(bus, stream, position.seq);
}

/** With `filter`, the state also lists the matching subjects and their counts. */
export function streamInfo(bus: Connection, stream: string, filter?: string): Promise<StreamInfo> {
  return bus.call(() => bus.jsm.streams.info(stream, filter ? { subjects_filter: filter } : undefined));
}

/** The subjects under `prefix` that hold a message, each without the prefix. */
export async function subjectsUnder(bus: Connection, stream: string, prefix: string): Promise<string[]> {
  const { state } = await streamInfo(bus, stream, `${prefix}>`);
  return Object.keys(state.subjects ?? {}).map((subject) => subject.slice(prefix.length));
}

export async function isHalfFull(bus: Connection, stream: string): Promise<boolean> {
  const { config, state } = await streamInfo(bus, stream);
  return config.max_bytes > 0 && state.bytes > config.max_bytes / 2;
}

/** Returns the sequence. With the same `msgID` a repeat is stored once. A full stream is an error, not a wait. */
export function append(
  bus: Connection,
  subject: string,
  data: Uint8Array,
  headers: HeaderList,
  msgID?: string,
): Promise<number> {
  return bus.call(async () => {
    const published = bus.js.publish(subject, data, { headers: toHeaders(headers), msgID });
    return (await published.catch(refuseIfFull)).seq;
  });
}

function refuseIfFull(error: unknown): never {
  if (!isStreamFull(error)) throw error;
  throw new TorporError(
    'queue_full',
    `The bus has no room (${error.message}). Try again later, or raise its limits.`,
  );
}

/** Publishes only if the subject's last message is at `expectedSeq`, or 0 for none. Returns undefined otherwise. */
export function publishAfter(
  bus: Connection,
  subject: string,
  data: Uint8Array,
  headers: HeaderList,
  expectedSeq: number,
  whenFull: 'wait' | 'refuse' = 'wait',
): Promise<number | undefined> {
  return bus.call(async () => {
    try {
      const options = { headers: toHeaders(headers), expect: { lastSubjectSequence: expectedSeq } };
      return (await bus.js.publish(subject, data, options)).seq;
    } catch (error) {
      if (isJetStreamError(error, 'wrongSequence')) return undefined;
      if (whenFull === 'refuse') refuseIfFull(error);
      throw error;
    }
  });
}

export function fromDelivery(delivery: JsMsg): Message {
  const position = { seq: delivery.seq, timeUs: Math.floor(delivery.info.timestampNanos / 1000) };
  const headers = fromHeaders(() => delivery.headers);
  return { subject: delivery.subject, position, headers, data: delivery.data };
}

function fromStored(stored: StoredMsg): Message {
  const fraction = /\.(\d+)/.exec(stored.timestamp)?.[1] ?? '';
  const timeUs =
    Date.parse(stored.timestamp.replace(/\.\d+/, '')) * 1000 + Number(fraction.padEnd(6, '0').slice(0, 6));
  return {
    subject: stored.subject,
    position: { seq: stored.seq, timeUs },
    headers: fromHeaders(() => stored.header),
    data: stored.data,
  };
}

/** The server stores headers that the client cannot parse. They count as an invalid id, so as not to block a lane. */
export function fromHeaders(read: () => MsgHdrs | undefined): HeaderList {
  try {
    const list: HeaderList = [];
    for (const [name, values] of read() ?? []) for (const value of values) list.push([name, value]);
    return list;
  } catch {
    return [[HEADER.id, '']];
  }
}

export function toHeaders(list: HeaderList): MsgHdrs {
  const headers = makeHeaders();
  for (const [name, value] of list) headers.append(name, value);
  return headers;
}
