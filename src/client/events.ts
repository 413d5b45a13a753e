// Reads the stored events, by VM, type, sender and time.
import { z } from 'zod';
import { TorporError } from '../../schemas/errors.js';
import type { TorporEvent } from '../../schemas/events/events.js';
import { SenderFilter } from '../../schemas/events/sender-filter.js';
import { momentMs } from '../../schemas/values/moment.js';
import { Name } from '../../schemas/values/names.js';
import { parse } from '../../schemas/parsing/parse.js';
import type { Bus } from '../bus/bus.js';
import type { StreamSpan } from '../bus/repositories/events/event-reader.js';
import { assertKnown } from './calls/options.js';

export const EventType = z
  .string()
  .transform((type) => type.replace(/^torpor\./, ''))
  .pipe(z.string().regex(/^([a-z]+|\*)\.([a-z]+|\*)$/, 'use a type such as "vm.restored" or "exec.*"'));

export interface EventOptions {
  vm?: string | undefined;
  /** An event type or a pattern, such as `vm.restored` or `exec.*`. */
  type?: string | undefined;
  /**
   * Who caused the event: `token:NAME`, `webhook:NAME`, `vm:NAME` or `user:NAME`, or a type alone, such as `system`.
   * A name that is only claimed never matches.
   */
  sender?: string | undefined;
  /** Reads only the events after this `seq`, which `storedEvents` gives. */
  after?: number | undefined;
  /** Reads only this many of the newest stored events. */
  last?: number | undefined;
  /** A time, or a duration such as `2h` for that long ago. An event at exactly this time is included. */
  since?: Date | string | undefined;
  /** The end of the period, written like `since`, and also included. */
  until?: Date | string | undefined;
  /** Keeps waiting for new events, until the time `until` has passed, the signal is aborted or the loop is left. */
  follow?: boolean | undefined;
  signal?: AbortSignal | undefined;
  /**
   * Is called with the first and last `seq` of the bus's whole event stream, before any event and again after each outage.
   * A reader that keeps its own position can tell from them that events were lost. If it throws, the reading ends.
   */
  onStream?: ((span: StreamSpan) => void) | undefined;
  /** Is called with the `seq` of each message in the stream that is skipped because it is not a valid event. */
  onOther?: ((seq: number) => void) | undefined;
}

export interface StoredEvent {
  event: TorporEvent;
  /** The event's position in the stream of all events. */
  seq: number;
}

const FILTERS = ['vm', 'type', 'sender', 'after', 'last', 'since', 'until'] as const;

export async function* storedEvents(
  bus: Pick<Bus, 'events'>,
  options: EventOptions,
): AsyncGenerator<StoredEvent> {
  assertKnown('events', options, [...FILTERS, 'follow', 'signal', 'onStream', 'onOther']);
  const { after, last, until, follow = false, signal, onStream, onOther } = options;
  if (last !== undefined && until !== undefined)
    throw new TorporError('invalid_request', '"last" counts back from now. Remove it, or "until".');
  const range = {
    ...parseEventFilters(options),
    after: parse(z.int().min(0).optional(), after, '"after"'),
    last: parse(z.int().min(1).optional(), last, '"last"'),
  };
  yield* bus.events.read({ ...range, follow, signal, onStream, onOther }) as AsyncGenerator<StoredEvent>;
}

/** The filters of `EventOptions` once they are checked, under the names that the bus and the audit database use. */
export interface EventFilters {
  /** The option `vm`. It is matched with the event's subject, which can also name a host, a snapshot or a template. */
  name: string | undefined;
  /** The option `type` without `torpor.`: `<noun>.<verb>`, where either may be `*`. */
  kind: string | undefined;
  sender: SenderFilter | undefined;
  sinceMs: number | undefined;
  untilMs: number | undefined;
}

export function parseEventFilters({ vm, type, sender, since, until }: EventOptions): EventFilters {
  const sinceMs = momentMs(since, 'since');
  const untilMs = momentMs(until, 'until');
  if (sinceMs !== undefined && untilMs !== undefined && sinceMs > untilMs)
    throw new TorporError('invalid_request', '"since" is later than "until". Swap them.');
  const name = parse(Name.optional(), vm, 'VM name');
  const kind = parse(EventType.optional(), type, 'event type');
  return { name, kind, sender: parse(SenderFilter.optional(), sender, 'sender'), sinceMs, untilMs };
}
