import { CloudEvent } from '../../schemas/events.js';
import { HEADER } from '../../schemas/headers.js';
import type { Bus } from './bus.js';
import { drop, open, readStream, type StreamSpan } from './event-reader.js';
import { encodeJson, nextMessage, toHeaders } from './messages.js';
import { STREAM } from './streams.js';
import { subjects } from './subjects.js';

/** How far the time at which the bus stored an event may be from the time that its host gave it. */
const SLACK_MS = 60_000;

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

interface EventFilter {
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

/** Whatever else was published on these subjects is not one of our events. */
export function decodeEvent(text: string): CloudEvent | undefined {
  try {
    return CloudEvent.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
