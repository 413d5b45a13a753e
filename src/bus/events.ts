import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { AckPolicy, type Consumer, DeliverPolicy, type JsMsg } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';
import { CloudEvent } from '../../schemas/events.js';
import { HEADER } from '../../schemas/headers.js';
import type { Bus } from './bus.js';
import { encodeJson, nextMessage, toHeaders } from './messages.js';
import { asDenial } from './refusals.js';
import { STREAM } from './streams.js';
import { subjects } from './subjects.js';

/** How far the time at which the bus stored an event may be from the time that its host gave it. */
const SLACK_MS = 60_000;
const BATCH = 500;
const [SHORTEST_PULL_MS, LONGEST_PULL_MS] = [1000, 5000];
const INACTIVE_MS = 30_000;
const RETRY_MS = 250;
/** In a row, with nothing read. One who follows waits out any outage. */
const MOST_FAILURES = 20;

export async function publishEvent(bus: Bus, event: CloudEvent): Promise<void> {
  const headers = toHeaders([[HEADER.contentType, 'application/cloudevents+json']]);
  await bus.call(() =>
    bus.js.publish(subjects.event(event.type, event.subject), encodeJson(event), {
      msgID: event.id,
      headers,
    }),
  );
}

export interface StoredEvent {
  event: CloudEvent;
  /** Its place in the stream of all events. */
  seq: number;
}

/** The places of the oldest message that the bus still has, and of the newest that it ever had. */
export interface StreamSpan {
  firstSeq: number;
  lastSeq: number;
}

export interface EventFilter {
  name?: string | undefined;
  /** `<noun>.<verb>`, where either may be `*`. */
  kind?: string | undefined;
  after?: number | undefined;
  last?: number | undefined;
  sinceMs?: number | undefined;
  untilMs?: number | undefined;
  follow: boolean;
  signal?: AbortSignal | undefined;
  onStream?: ((span: StreamSpan) => void) | undefined;
  onOther?: ((seq: number) => void) | undefined;
}

/** Yields the stored events, oldest first, and with `follow` each later one. */
export async function* readEvents(bus: Bus, filter: EventFilter): AsyncGenerator<StoredEvent> {
  const { name, kind, after = 0, last, sinceMs, untilMs, follow, signal, onStream, onOther } = filter;
  const subject = subjects.events(kind, name);
  const [firstSeq, endSeq] = await Promise.all([
    sinceMs === undefined ? 0 : seqAt(bus, sinceMs - SLACK_MS),
    untilMs === undefined || untilMs + SLACK_MS > Date.now() ? Infinity : seqAt(bus, untilMs + SLACK_MS),
  ]);
  const startSeq = Math.max(firstSeq, after + 1);
  const messages = readStream(bus, subject, {
    firstSeq: last === undefined ? startSeq : await seqOfLast(bus, subject, startSeq, last),
    endSeq,
    followUntilMs: follow ? (untilMs ?? Infinity) : 0,
    signal,
    onStream,
  });
  for await (const message of messages) {
    const event = decodeEvent(message.string());
    const timeMs = Date.parse(event?.time ?? '');
    if (!event) onOther?.(message.seq);
    else if (timeMs >= (sinceMs ?? -Infinity) && timeMs <= (untilMs ?? Infinity))
      yield { event, seq: message.seq };
  }
}

/** The first place that was written at or after that time. A consumer can start at a time, but not end at one. */
async function seqAt(bus: Bus, timeMs: number): Promise<number> {
  const { state } = await bus.call(() => bus.jsm.streams.info(STREAM.events));
  if (Date.parse(state.first_ts) >= timeMs) return state.first_seq;
  let [low, high] = [state.first_seq, state.last_seq + 1];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const found = await nextMessage(bus, STREAM.events, '>', middle);
    if (found && found.position.timeUs < timeMs * 1000) low = found.position.seq + 1;
    else high = middle;
  }
  return low;
}

/** The place from which `count` messages are left. A new consumer tells how many it has before it, unread. */
async function seqOfLast(bus: Bus, subject: string, startSeq: number, count: number): Promise<number> {
  const { state } = await bus.call(() => bus.jsm.streams.info(STREAM.events));
  let [low, high] = [startSeq, state.last_seq];
  for (let seq = low; low < high; seq = Math.floor((low + high) / 2)) {
    const consumer = await open(bus, subject, seq);
    const left = (await consumer.info(true)).num_pending;
    drop(consumer);
    if (left === count) return seq;
    if (left > count) low = seq + 1;
    else high = seq;
  }
  return low;
}

interface Reading {
  firstSeq: number;
  /** The first place that is not wanted. */
  endSeq: number;
  /** On the wall clock. After it, the reading ends with what is stored. */
  followUntilMs: number;
  signal: AbortSignal | undefined;
  onStream: ((span: StreamSpan) => void) | undefined;
}

/** A batch at a time. The client's own ordered consumer pulls on however slow its reader is. */
async function* readStream(
  bus: Bus,
  subject: string,
  { firstSeq, endSeq, followUntilMs, signal, onStream }: Reading,
): AsyncGenerator<JsMsg> {
  const isStopped = (): boolean => bus.closed.aborted || signal?.aborted === true;
  let [readSeq, failures, hasBegun] = [0, 0, false];
  while (!isStopped()) {
    const isFollowing = Date.now() < followUntilMs;
    const seq = Math.max(firstSeq, readSeq + 1);
    let consumer: Consumer | undefined;
    try {
      const { state } = await bus.call(() => bus.jsm.streams.info(STREAM.events), signal);
      onStream?.({ firstSeq: state.first_seq, lastSeq: state.last_seq });
      if (state.last_seq < readSeq) throw wasReset();
      const first = isFollowing ? seq : (await nextMessage(bus, STREAM.events, subject, seq))?.position.seq;
      if (first === undefined || first >= endSeq) return;
      consumer = await open(bus, subject, first);
      hasBegun = true;
      for await (const message of pull(bus, consumer, followUntilMs, signal)) {
        if (message.seq >= endSeq) return;
        // A consumer that is to start beyond the end of its stream starts at the end.
        if (message.seq >= seq) yield message;
        [readSeq, failures] = [message.seq, 0];
        if (message.info.pending === 0 && Date.now() >= followUntilMs) return;
      }
    } catch (error) {
      if (isStopped()) return;
      const mayPass = error instanceof Broken || (hasBegun && hasCode(error, 'bus_unavailable', 'no_host'));
      if (!mayPass || (!isFollowing && (!(error instanceof Broken) || ++failures > MOST_FAILURES)))
        throw error;
      await setTimeout(RETRY_MS);
    } finally {
      if (consumer) drop(consumer);
    }
  }
}

class Broken extends TorporError {
  constructor(cause: unknown) {
    const message = `Reading from the bus broke off (${messageOf(cause)}). Check that nats-server is running.`;
    super('bus_unavailable', message, { cause });
  }
}

function wasReset(): TorporError {
  return new TorporError(
    'conflict',
    `The stream of events was reset, or has lost its last messages. Read it again from its start.`,
  );
}

async function open(bus: Bus, subject: string, seq: number): Promise<Consumer> {
  const info = await bus.call(() =>
    bus.jsm.consumers.add(STREAM.events, {
      name: `reader-${randomUUID()}`,
      filter_subject: subject,
      deliver_policy: DeliverPolicy.StartSequence,
      opt_start_seq: seq,
      ack_policy: AckPolicy.None,
      inactive_threshold: nanos(INACTIVE_MS),
      mem_storage: true,
      num_replicas: 1,
    }),
  );
  return bus.js.consumers.getConsumerFromInfo(info);
}

/** Not awaited, as the bus may be away. It then drops the consumer by itself. */
function drop(consumer: Consumer): void {
  consumer.delete().catch(() => false);
}

/** Ends when a delivery may have been missed, or none comes and there is no more time to wait. */
async function* pull(
  bus: Bus,
  consumer: Consumer,
  followUntilMs: number,
  signal: AbortSignal | undefined,
): AsyncGenerator<JsMsg> {
  const ending = new AbortController();
  const isEnded = (): boolean => ending.signal.aborted || signal?.aborted === true;
  const end = (): void => ending.abort();
  let stop = (): void => undefined;
  ending.signal.addEventListener('abort', () => stop());
  for (const source of [signal, bus.closed]) source?.addEventListener('abort', end);
  bus.on('reconnect', end);
  try {
    for (let count = 0; !isEnded();) {
      const before = count;
      const expires = Math.min(Math.max(followUntilMs - Date.now(), SHORTEST_PULL_MS), LONGEST_PULL_MS);
      const batch = await consumer.fetch({ max_messages: BATCH, expires });
      stop = () => batch.stop();
      if (isEnded()) return;
      for await (const message of batch) {
        if (isEnded() || message.info.deliverySequence !== ++count) return;
        yield message;
      }
      if (isEnded() || count > before) continue;
      if (Date.now() >= followUntilMs || (await consumer.info()).delivered.consumer_seq !== count) return;
    }
  } catch (error) {
    throw asDenial(error) ?? new Broken(error);
  } finally {
    for (const source of [signal, bus.closed]) source?.removeEventListener('abort', end);
    bus.off('reconnect', end);
    stop();
  }
}

/** Whatever else was published on these subjects is not one of our events. */
export function decodeEvent(text: string): CloudEvent | undefined {
  try {
    return CloudEvent.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
