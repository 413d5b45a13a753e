// The JetStream calls that repositories are built from. Reads go to the stream's leader, and writes await a receipt.
import { randomUUID } from 'node:crypto';
import type { Consumer, ConsumerConfig, JsMsg, MsgRequest, StoredMsg, StreamInfo } from '@nats-io/jetstream';
import { AckPolicy, DeliverPolicy } from '@nats-io/jetstream';
import { headers as makeHeaders, type MsgHdrs, nanos } from '@nats-io/transport-node';
import { TorporError } from '../../../schemas/errors.js';
import { isSamePosition, type Position } from '../../../schemas/records/position.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import type { Connection } from '../connection/connection.js';
import { isJetStreamError, isStreamFull } from '../connection/errors.js';
import type { Message } from '../stored.js';
import { STREAM } from '../streams/definitions.js';

export type Streams = Record<keyof typeof STREAM, Stream>;

export function streamsOf(bus: Connection): Streams {
  const entries = Object.entries(STREAM).map(([key, name]) => [key, new Stream(bus, name)]);
  return Object.fromEntries(entries) as Streams;
}

/** One stream on one connection. A `subject` that is read or deleted may have wildcards. */
export class Stream {
  constructor(
    readonly bus: Connection,
    readonly name: string,
  ) {}

  async get(request: MsgRequest): Promise<Message | undefined> {
    const stored = await this.bus.call(() => this.bus.jsm.streams.getMessage(this.name, request));
    return stored ? fromStored(stored) : undefined;
  }

  last(subject: string): Promise<Message | undefined> {
    return this.get({ last_by_subj: subject });
  }

  /** The first message on `subject` at or after `seq`. */
  next(subject: string, seq = 0): Promise<Message | undefined> {
    // The client's types lack this form of the request.
    const request = { seq: Math.max(seq, 1), next_by_subj: subject };
    return this.get(request);
  }

  /** Each message on `subject`, from `seq` on. */
  async *each(subject: string, seq = 0): AsyncGenerator<Message> {
    for (let message; (message = await this.next(subject, seq)); seq = message.position.seq + 1)
      yield message;
  }

  /** The message at a position. The time is compared too, because a bus that lost its tail reuses sequences. */
  async at(position: Position): Promise<Message | undefined> {
    const message = await this.get({ seq: position.seq });
    return message && isSamePosition(message.position, position) ? message : undefined;
  }

  /**
   * Deletes a message, unless it is the newest of several on its subject. In that case it returns the oldest of those,
   * and the caller must try again later. When a subject is down to one message, nats-server 2.10.27 assumes that the
   * survivor is the newest, and a read by subject misses it if it is older. So a queue must not lose its newest early.
   */
  async deleteUnlessNewest({ subject, position: { seq } }: Message): Promise<Message | undefined> {
    const oldest = await this.next(subject);
    if (oldest && oldest.position.seq < seq && !(await this.next(subject, seq + 1))) return oldest;
    await this.delete(seq);
    return undefined;
  }

  /** Use this for a subject's only or oldest message, and `deleteUnlessNewest` for any other. */
  async delete(seq: number): Promise<void> {
    const { streams } = this.bus.jsm;
    await this.bus.call(() =>
      streams.deleteMessage(this.name, seq, false).catch(async (error: unknown) => {
        // A message that is gone already is reported as a failure, and in several ways.
        if (!isJetStreamError(error, 'deleteFailed', 'noMessage', 'sequenceNotFound')) throw error;
        if (await streams.getMessage(this.name, { seq })) throw error;
      }),
    );
  }

  /** Deletes every message on `subject`, oldest first. */
  async deleteAll(subject: string): Promise<void> {
    for await (const { position } of this.each(subject)) await this.delete(position.seq);
  }

  /** With `filter`, the state also lists the matching subjects and their counts. */
  info(filter?: string): Promise<StreamInfo> {
    const options = filter ? { subjects_filter: filter } : undefined;
    return this.bus.call(() => this.bus.jsm.streams.info(this.name, options));
  }

  /** The subjects under `prefix` that hold a message, each without the prefix. */
  async subjectsUnder(prefix: string): Promise<string[]> {
    const { state } = await this.info(`${prefix}>`);
    return Object.keys(state.subjects ?? {}).map((subject) => subject.slice(prefix.length));
  }

  /** Whether the stream, with `moreBytes` added, is over this fraction of its limit in bytes. */
  async isFullerThan(fraction: number, moreBytes = 0): Promise<boolean> {
    const { config, state } = await this.info();
    return config.max_bytes > 0 && state.bytes + moreBytes > config.max_bytes * fraction;
  }

  /** Returns the sequence. With the same `msgID` a repeat is stored once. A full stream is an error, not a wait. */
  append(subject: string, data: Uint8Array, headers: HeaderList = [], msgID?: string): Promise<number> {
    return this.bus.call(async () => {
      const published = this.bus.js.publish(subject, data, { headers: toHeaders(headers), msgID });
      return (await published.catch(refuseIfFull)).seq;
    });
  }

  /** Publishes only if the subject's last message is at `expectedSeq`, or 0 for none. Returns undefined otherwise. */
  publishAfter(
    subject: string,
    data: Uint8Array,
    headers: HeaderList,
    expectedSeq: number,
    whenFull: 'wait' | 'refuse' = 'wait',
  ): Promise<number | undefined> {
    return this.bus.call(async () => {
      try {
        const options = { headers: toHeaders(headers), expect: { lastSubjectSequence: expectedSeq } };
        return (await this.bus.js.publish(subject, data, options)).seq;
      } catch (error) {
        if (isJetStreamError(error, 'wrongSequence')) return undefined;
        if (whenFull === 'refuse') refuseIfFull(error);
        throw error;
      }
    });
  }

  /** Opens a consumer for one reading, which the server drops after `idleMs`. `pending` estimates its messages. */
  async openTemporaryConsumer(
    purpose: string,
    idleMs: number,
    config: Partial<ConsumerConfig>,
  ): Promise<{ consumer: Consumer; pending: number }> {
    const info = await this.bus.call(() =>
      this.bus.jsm.consumers.add(this.name, {
        name: `${purpose}-${randomUUID()}`,
        deliver_policy: DeliverPolicy.All,
        ack_policy: AckPolicy.None,
        inactive_threshold: nanos(idleMs),
        mem_storage: true,
        num_replicas: 1,
        ...config,
      }),
    );
    return { consumer: this.bus.js.consumers.getConsumerFromInfo(info), pending: info.num_pending };
  }
}

function refuseIfFull(error: unknown): never {
  if (!isStreamFull(error)) throw error;
  const message = `The bus has no room (${error.message}). Try again later, or raise its limits.`;
  throw new TorporError('queue_full', message);
}

export function fromDelivery(delivery: JsMsg): Message {
  const position = { seq: delivery.seq, timeUs: Math.floor(delivery.info.timestampNanos / 1000) };
  const headers = fromHeaders(() => delivery.headers);
  return { subject: delivery.subject, position, headers, data: delivery.data };
}

function fromStored(stored: StoredMsg): Message {
  const fraction = /\.(\d+)/.exec(stored.timestamp)?.[1] ?? '';
  const secondUs = Date.parse(stored.timestamp.replace(/\.\d+/, '')) * 1000;
  const position = { seq: stored.seq, timeUs: secondUs + Number(fraction.padEnd(6, '0').slice(0, 6)) };
  return { subject: stored.subject, position, headers: fromHeaders(() => stored.header), data: stored.data };
}

/** The server stores headers that the client cannot parse. They are read as an invalid id, so as not to block a lane. */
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
