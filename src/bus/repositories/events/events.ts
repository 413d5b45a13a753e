import { CloudEvent } from '../../../../schemas/events/events.js';
import { isFrom, type SenderFilter } from '../../../../schemas/events/sender-filter.js';
import { exceededLimit } from '../../../../schemas/parsing/json-bounds.js';
import { HEADER } from '../../../../schemas/values/headers.js';
import { type Stream, toHeaders } from '../../storage/stream.js';
import { encodeJson } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';
import { countFrom, readStream, type StreamSpan } from './event-reader.js';

/**
 * How far a host's clock may be ahead of the bus's, and so how long before `sinceMs` a read starts. A read cannot
 * stop early at `untilMs`, because an event can be stored any time after it happened.
 */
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
  /** A subject does not name its sender, so the bus sends every event, and they are matched here. */
  sender?: SenderFilter | undefined;
  /** Only events with a later sequence are read. */
  after?: number | undefined;
  /** Starts this many events before the end. */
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
  constructor(private readonly stream: Stream) {}

  /** A repeat of an event with the same id is stored once. */
  async publish(event: CloudEvent): Promise<void> {
    const headers = toHeaders([[HEADER.contentType, 'application/cloudevents+json']]);
    const subject = subjects.event(event.type, event.subject);
    const { bus } = this.stream;
    await bus.call(() => bus.js.publish(subject, encodeJson(event), { msgID: event.id, headers }));
  }

  /** Whether an event with this id is stored. It searches from the event's time on. */
  async has({ id, type, subject, time }: CloudEvent): Promise<boolean> {
    const firstSeq = await this.#seqAt(Date.parse(time) - SLACK_MS);
    for await (const { data } of this.stream.each(subjects.event(type, subject), firstSeq))
      if (decodeEvent(Buffer.from(data).toString())?.id === id) return true;
    return false;
  }

  /** Yields the stored events, oldest first, and with `follow` each later one. */
  async *read(filter: EventFilter): AsyncGenerator<StoredEvent> {
    const { after = 0, last, sinceMs, follow } = filter;
    const firstSeq = Math.max(sinceMs === undefined ? 0 : await this.#seqAt(sinceMs - SLACK_MS), after + 1);
    if (last === undefined) {
      yield* this.#readBetween(filter, firstSeq, Infinity);
      return;
    }
    // The end is fixed first, so that what is stored from now on neither counts nor is added.
    const { state } = await this.stream.info();
    filter.onStream?.({ firstSeq: state.first_seq, lastSeq: state.last_seq });
    const endSeq = state.last_seq + 1;
    const startSeq = await this.#seqOfLast(filter, firstSeq, endSeq, last);
    yield* this.#readBetween(filter, startSeq, follow ? Infinity : endSeq);
  }

  async *#readBetween(filter: EventFilter, firstSeq: number, endSeq: number): AsyncGenerator<StoredEvent> {
    const { name, kind, sender, sinceMs, untilMs, follow, signal, onStream, onOther } = filter;
    const followUntilMs = follow ? (untilMs ?? Infinity) : 0;
    const reading = { firstSeq, endSeq, followUntilMs, signal, onStream };
    for await (const message of readStream(this.stream, subjects.events(kind, name), reading)) {
      const event = decodeEvent(message.string());
      const timeMs = Date.parse(event?.time ?? '');
      if (!event) onOther?.(message.seq);
      else if (sender && !isFrom(event, sender)) continue;
      else if (timeMs >= (sinceMs ?? -Infinity) && timeMs <= (untilMs ?? Infinity))
        yield { event, seq: message.seq };
    }
  }

  /** The first sequence that was written at or after that time. */
  async #seqAt(timeMs: number): Promise<number> {
    const { state } = await this.stream.info();
    if (Date.parse(state.first_ts) >= timeMs) return state.first_seq;
    let low = state.first_seq;
    let high = state.last_seq + 1;
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      const found = await this.stream.next('>', middle);
      if (found && found.position.timeUs < timeMs * 1000) low = found.position.seq + 1;
      else high = middle;
    }
    return low;
  }

  /**
   * The sequence of the oldest of the last `count` events before `endSeq`. They are read and counted here, going
   * further back until there are enough. The server's own count includes later writes and filtered messages.
   */
  async #seqOfLast(filter: EventFilter, firstSeq: number, endSeq: number, count: number): Promise<number> {
    const subject = subjects.events(filter.kind, filter.name);
    const quiet = { ...filter, follow: false, onStream: undefined, onOther: undefined };
    let missing = count;
    for (let messages = count; endSeq > firstSeq && !filter.signal?.aborted; messages *= 2) {
      const startSeq = await this.#seqWithAbout(subject, firstSeq, endSeq, messages);
      const seqs: number[] = [];
      for await (const { seq } of this.#readBetween(quiet, startSeq, endSeq)) seqs.push(seq);
      const found = seqs.at(-missing);
      if (found !== undefined) return found;
      endSeq = startSeq;
      missing -= seqs.length;
    }
    return firstSeq;
  }

  /** A sequence before `endSeq` from which the stream has between `messages` and 1.5 times as many. */
  async #seqWithAbout(subject: string, firstSeq: number, endSeq: number, messages: number): Promise<number> {
    let low = firstSeq;
    let high = endSeq - 1;
    for (let seq = low; low < high; seq = Math.ceil((low + high) / 2)) {
      const left = await countFrom(this.stream, subject, seq);
      if (left < messages) high = seq - 1;
      else if (left > messages * 1.5) low = seq;
      else return seq;
    }
    return low;
  }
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
