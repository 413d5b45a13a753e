import { CloudEvent } from '../../../../schemas/events/events.js';
import { exceededLimit } from '../../../../schemas/parsing/json-bounds.js';
import { HEADER } from '../../../../schemas/values/headers.js';
import type { Connection } from '../../connection/connection.js';
import { nextMessage, streamInfo, toHeaders } from '../../storage/messages.js';
import { encodeJson } from '../../stored.js';
import { STREAM } from '../../streams/definitions.js';
import { subjects } from '../../streams/subjects.js';
import { countFrom, readStream, type StreamSpan } from './event-reader.js';

/** How far a host's clock may be ahead of the bus's. An event can be stored any time after it happened. */
const SLACK_MS = 60_000;

export interface StoredEvent {
  event: CloudEvent;
  /** The event's sequence in the stream of all events. */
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
  /** Hears the sequence of each message that is skipped because it is not an event. */
  onOther?: ((seq: number) => void) | undefined;
}

/** The CloudEvents that record everything that happens in the fleet. */
export class Events {
  constructor(private readonly bus: Connection) {}

  /** A repeat of an event with the same id is stored once. */
  async publish(event: CloudEvent): Promise<void> {
    const headers = toHeaders([[HEADER.contentType, 'application/cloudevents+json']]);
    const subject = subjects.event(event.type, event.subject);
    await this.bus.call(() => this.bus.js.publish(subject, encodeJson(event), { msgID: event.id, headers }));
  }

  /** Yields the stored events, oldest first, and with `follow` each later one. */
  async *read(filter: EventFilter): AsyncGenerator<StoredEvent> {
    const { bus } = this;
    const { after = 0, last, sinceMs, follow } = filter;
    const firstSeq = Math.max(sinceMs === undefined ? 0 : await seqAt(bus, sinceMs - SLACK_MS), after + 1);
    if (last === undefined) {
      yield* readBetween(bus, filter, firstSeq, Infinity);
      return;
    }
    // The end is fixed first, so that what is stored from now on neither counts nor is added.
    const { state } = await streamInfo(bus, STREAM.events);
    filter.onStream?.({ firstSeq: state.first_seq, lastSeq: state.last_seq });
    const endSeq = state.last_seq + 1;
    const startSeq = await seqOfLast(bus, filter, { firstSeq, endSeq }, last);
    yield* readBetween(bus, filter, startSeq, follow ? Infinity : endSeq);
  }
}

async function* readBetween(
  bus: Connection,
  { name, kind, sinceMs, untilMs, follow, signal, onStream, onOther }: EventFilter,
  firstSeq: number,
  endSeq: number,
): AsyncGenerator<StoredEvent> {
  const followUntilMs = follow ? (untilMs ?? Infinity) : 0;
  const reading = { firstSeq, endSeq, followUntilMs, signal, onStream };
  for await (const message of readStream(bus, subjects.events(kind, name), reading)) {
    const event = decodeEvent(message.string());
    const timeMs = Date.parse(event?.time ?? '');
    if (!event) onOther?.(message.seq);
    else if (timeMs >= (sinceMs ?? -Infinity) && timeMs <= (untilMs ?? Infinity))
      yield { event, seq: message.seq };
  }
}

/** The first sequence that was written at or after that time. */
async function seqAt(bus: Connection, timeMs: number): Promise<number> {
  const { state } = await streamInfo(bus, STREAM.events);
  if (Date.parse(state.first_ts) >= timeMs) return state.first_seq;
  let low = state.first_seq;
  let high = state.last_seq + 1;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const found = await nextMessage(bus, STREAM.events, '>', middle);
    if (found && found.position.timeUs < timeMs * 1000) low = found.position.seq + 1;
    else high = middle;
  }
  return low;
}

interface Range {
  firstSeq: number;
  /** The first sequence after the range. */
  endSeq: number;
}

/**
 * The sequence of the oldest of the last `count` events in a range. They are read and counted here, going further back
 * until there are enough. The server's own count includes later writes and messages that the filter passes over.
 */
async function seqOfLast(bus: Connection, filter: EventFilter, range: Range, count: number): Promise<number> {
  const subject = subjects.events(filter.kind, filter.name);
  const quiet = { ...filter, follow: false, onStream: undefined, onOther: undefined };
  let { endSeq } = range;
  let missing = count;
  for (let messages = count; endSeq > range.firstSeq && !filter.signal?.aborted; messages *= 2) {
    const startSeq = await seqWithAbout(bus, subject, { ...range, endSeq }, messages);
    const seqs: number[] = [];
    for await (const { seq } of readBetween(bus, quiet, startSeq, endSeq)) seqs.push(seq);
    const found = seqs.at(-missing);
    if (found !== undefined) return found;
    endSeq = startSeq;
    missing -= seqs.length;
  }
  return range.firstSeq;
}

/** A sequence in the range from which the stream has that many messages, or up to half as many more. */
async function seqWithAbout(
  bus: Connection,
  subject: string,
  range: Range,
  messages: number,
): Promise<number> {
  let low = range.firstSeq;
  let high = range.endSeq - 1;
  for (let seq = low; low < high; seq = Math.ceil((low + high) / 2)) {
    const left = await countFrom(bus, subject, seq);
    if (left < messages) high = seq - 1;
    else if (left > messages * 1.5) low = seq;
    else return seq;
  }
  return low;
}

/** Returns undefined for anything else that was published on the events' subjects. */
export function decodeEvent(text: string): CloudEvent | undefined {
  if (exceededLimit(Buffer.from(text), Infinity) !== undefined) return undefined;
  try {
    return CloudEvent.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
