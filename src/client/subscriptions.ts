import { z } from 'zod';
import { TorporError } from '../../schemas/errors.js';
import type { CloudEvent } from '../../schemas/events/events.js';
import { Source } from '../../schemas/records/gateway.js';
import { HEADER, headerValue } from '../../schemas/values/headers.js';
import { Name } from '../../schemas/values/names.js';
import { parse } from '../../schemas/parsing/parse.js';
import { positionKey } from '../../schemas/records/position.js';
import type { Bus } from '../bus/bus.js';
import { decodeEvent } from '../bus/repositories/events.js';
import type { Message } from '../bus/storage/messages.js';
import { STREAM } from '../bus/streams/definitions.js';
import { subjects } from '../bus/streams/subjects.js';
import { deleteDurable, openDurable, readDurable } from '../bus/repositories/subscriptions.js';
import { EventType } from './events.js';

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [1000, 3_600_000];
export type { Source };

/** A reply, or a message from an agent's outbox. */
export interface Said {
  vm: string;
  /** Of the message that it answers, or its own. */
  id: string;
  data: Uint8Array;
  contentType: string | undefined;
  /** The code of a reply that is a failure. */
  error: string | undefined;
  traceparent: string | undefined;
  text(): string;
}

export interface Delivery {
  /** The same each time that this one comes. */
  key: string;
  /** When the bus stored it. */
  time: Date;
  /** Counted from 1. */
  attempt: number;
}

export type Item<S extends Source> = S extends 'events' ? CloudEvent : Said;

const Settings = z.strictObject({
  source: Source.default('events'),
  vm: Name.optional(),
  /** Of events, such as `vm.restored` or `exec.*`. */
  type: EventType.optional(),
  /** Where a new subscription begins. */
  from: z.enum(['start', 'now']).default('start'),
  /** With more than 1, the order is not kept, and one that fails holds back no other. */
  concurrency: z.int().min(1).max(256).default(1),
});

export interface SubscribeOptions<S extends Source> extends z.input<typeof Settings> {
  source?: S;
  /** Hears what the handler throws. By default that is a process warning. */
  onError?: ((error: unknown, delivery: Delivery) => void) | undefined;
}

export interface Subscription {
  /** Waits for the handler. The position stays on the bus. */
  close(): Promise<void>;
  /** Settles once it is closed or unsubscribed, or its client is closed, and the handler has returned. */
  ended: Promise<void>;
}

export async function subscribe<S extends Source>(
  bus: Bus,
  name: string,
  handle: (item: Item<S>, delivery: Delivery) => unknown,
  {
    onError = (error) =>
      process.emitWarning(`A subscription's handler failed, and is tried again: ${String(error)}`),
    ...given
  }: SubscribeOptions<S>,
): Promise<Subscription> {
  const { source, vm, type, from, concurrency } = parse(Settings, given, 'options of a subscription');
  if (type !== undefined && source !== 'events')
    throw new TorporError('invalid_request', 'Only events have a "type". Remove it.');
  const filter = {
    events: subjects.events(type, vm),
    replies: subjects.replies(vm),
    outbox: subjects.outboxes(vm),
  }[source];
  const durable = { stream: STREAM[source], name: consumerName(name), filter, from, atOnce: concurrency };
  const closing = new AbortController();
  const take = async (message: Message, attempt: number): Promise<number | undefined> => {
    const item = source === 'events' ? decodeEvent(Buffer.from(message.data).toString()) : toSaid(message);
    const delivery = {
      key: positionKey(message.position),
      time: new Date(message.position.timeUs / 1000),
      attempt,
    };
    try {
      if (item) await handle(item as Item<S>, delivery);
      return undefined;
    } catch (error) {
      onError(error, delivery);
      return Math.min(FIRST_RETRY_MS * 3 ** (attempt - 1), LONGEST_RETRY_MS);
    }
  };
  const reading = readDurable(bus, await openDurable(bus, durable), durable, take, closing.signal);
  return {
    ended: reading,
    close() {
      closing.abort();
      return reading;
    },
  };
}

export function unsubscribe(bus: Bus, name: string, source: Source): Promise<boolean> {
  return deleteDurable(bus, STREAM[parse(Source, source, 'source')], consumerName(name));
}

function consumerName(name: string): string {
  return `user-${parse(Name, name, 'name of a subscription')}`;
}

function toSaid({ subject, headers, data }: Message): Said {
  const [, , vm = '', id = headerValue(headers, HEADER.id) ?? ''] = subject.split('.');
  const [contentType, error, traceparent] = [HEADER.contentType, HEADER.error, HEADER.traceparent].map(
    (name) => headerValue(headers, name),
  );
  return { vm, id, data, contentType, error, traceparent, text: () => new TextDecoder().decode(data) };
}
