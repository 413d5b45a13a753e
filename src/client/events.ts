import { z } from 'zod';
import { Duration, durationMs } from '../../schemas/values/duration.js';
import { TorporError } from '../../schemas/errors.js';
import { Name } from '../../schemas/values/names.js';
import { parse } from '../../schemas/parsing/parse.js';
import type { Bus } from '../bus/bus.js';
import type { StreamSpan } from '../bus/storage/event-reader.js';
import { readEvents, type StoredEvent } from '../bus/repositories/events.js';
import { assertKnown } from './calls/known-options.js';

export const EventType = z
  .string()
  .transform((type) => type.replace(/^torpor\./, ''))
  .pipe(z.string().regex(/^([a-z]+|\*)\.([a-z]+|\*)$/, 'use a type such as "vm.restored" or "exec.*"'));

/** A time without an offset is refused, as the reader and the writer may be in different zones. */
const Moment = z.union([
  z.date().transform((date) => date.getTime()),
  z.iso.datetime({ offset: true }).transform(Date.parse),
  z.iso.datetime({ offset: true, precision: -1 }).transform(Date.parse),
  z.iso.date().transform(Date.parse),
  Duration.transform((text) => Date.now() - durationMs(text)).pipe(z.number()),
]);

export interface EventOptions {
  vm?: string | undefined;
  /** Such as `vm.restored` or `exec.*`. */
  type?: string | undefined;
  /** Only those after this `seq` of `storedEvents`. */
  after?: number | undefined;
  /** Of those that are stored, only the newest so many. */
  last?: number | undefined;
  /** Each is a time, or a duration such as `2h` for that long ago. Both ends are included. */
  since?: Date | string | undefined;
  until?: Date | string | undefined;
  /** Go on after the stored events, until the signal is aborted or the loop is left. */
  follow?: boolean | undefined;
  signal?: AbortSignal | undefined;
  /** Hears what the bus has, before the first event and again after each outage. What it throws ends the reading. */
  onStream?: ((span: StreamSpan) => void) | undefined;
  /** Hears the `seq` of each message that is passed over because it is not an event. */
  onOther?: ((seq: number) => void) | undefined;
}

const KNOWN = [
  'vm',
  'type',
  'after',
  'last',
  'since',
  'until',
  'follow',
  'signal',
  'onStream',
  'onOther',
] as const;

export async function* storedEvents(bus: Bus, options: EventOptions): AsyncGenerator<StoredEvent> {
  assertKnown('events', options, KNOWN);
  const { after, last, until, follow = false, signal, onStream, onOther } = options;
  if (last !== undefined && until !== undefined)
    throw new TorporError('invalid_request', '"last" counts back from now. Remove it, or "until".');
  yield* readEvents(bus, {
    ...parseSelection(options),
    after: parse(z.int().min(0).optional(), after, '"after"'),
    last: parse(z.int().min(1).optional(), last, '"last"'),
    ...{ follow, signal, onStream, onOther },
  });
}

export interface Selection {
  name: string | undefined;
  /** `<noun>.<verb>`, where either may be `*`. */
  kind: string | undefined;
  sinceMs: number | undefined;
  untilMs: number | undefined;
}

export function parseSelection({ vm, type, since, until }: EventOptions): Selection {
  const [sinceMs, untilMs] = [toMs(since, 'since'), toMs(until, 'until')];
  if (sinceMs !== undefined && untilMs !== undefined && sinceMs > untilMs)
    throw new TorporError('invalid_request', '"since" is later than "until". Swap them.');
  return {
    name: parse(Name.optional(), vm, 'VM name'),
    kind: parse(EventType.optional(), type, 'event type'),
    sinceMs,
    untilMs,
  };
}

function toMs(moment: Date | string | undefined, what: string): number | undefined {
  if (moment === undefined) return undefined;
  const parsed = Moment.safeParse(moment);
  if (parsed.success) return parsed.data;
  throw new TorporError(
    'invalid_request',
    `Invalid "${what}": use a time such as "2026-03-01T12:00:00Z", a date, or a duration such as "2h".`,
  );
}
