// Durable subscriptions to events, replies and outbox messages. The bus keeps each one's position.
import { z } from 'zod';
import { TorporError } from '../../schemas/errors.js';
import type { TorporEvent } from '../../schemas/events/events.js';
import { Source } from '../../schemas/records/gateway.js';
import { HEADER, headerValue } from '../../schemas/values/headers.js';
import { Name } from '../../schemas/values/names.js';
import { parse } from '../../schemas/parsing/parse.js';
import { positionKey } from '../../schemas/records/position.js';
import type { Bus } from '../bus/bus.js';
import { decodeEvent } from '../bus/repositories/events/events.js';
import type { Message } from '../bus/stored.js';
import { originOf } from '../bus/repositories/events/subscriptions.js';
import { EventType } from './events.js';

const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 3_600_000;

/** A reply, or a message from an agent's outbox. */
export interface Said {
  vm: string;
  /** A reply has the id of the message that it answers. An outbox message has its own. */
  id: string;
  data: Uint8Array;
  contentType: string | undefined;
  /** The error code, if this is the reply to a message that failed. */
  error: string | undefined;
  traceparent: string | undefined;
  text(): string;
}

export interface Delivery {
  /** Identifies the item, and stays the same when it is delivered again. */
  key: string;
  /** When the bus stored the item. */
  time: Date;
  /** Which delivery of the item this is, counted from 1. */
  attempt: number;
}

type Item<S extends Source> = S extends 'events' ? TorporEvent : Said;
export type Handler<S extends Source> = (item: Item<S>, delivery: Delivery) => unknown;

const Settings = z.strictObject({
  source: Source.default('events'),
  vm: Name.optional(),
  /** An event type or a pattern, such as `vm.restored` or `exec.*`. */
  type: EventType.optional(),
  /** Where a new subscription begins. */
  from: z.enum(['start', 'now']).default('start'),
  /** How many items are handled at once. Above 1, order is not kept, and a failing item holds back no other. */
  concurrency: z.int().min(1).max(256).default(1),
});

export interface SubscribeOptions<S extends Source> extends z.input<typeof Settings> {
  source?: S;
  /** Receives what the handler throws. The default emits a process warning. */
  onError?: ((error: unknown, delivery: Delivery) => void) | undefined;
}

export interface Subscription {
  /** Stops the subscription, and waits for the handler to return. The position stays on the bus. */
  close(): Promise<void>;
  /** Settles once the subscription is closed or unsubscribed, or its client is closed, and the handler has returned. */
  ended: Promise<void>;
}

export async function subscribe<S extends Source>(
  bus: Pick<Bus, 'subscriptions'>,
  name: string,
  handle: Handler<S>,
  { onError = warn, ...rest }: SubscribeOptions<S>,
): Promise<Subscription> {
  const settings = parse(Settings, rest, 'options of a subscription');
  const { source, type } = settings;
  if (type !== undefined && source !== 'events')
    throw new TorporError('invalid_request', 'Only events have a "type". Remove it.');
  const closing = new AbortController();
  // Returns the milliseconds until the item is delivered again, or undefined to acknowledge it.
  const deliver = async (message: Message, attempt: number): Promise<number | undefined> => {
    const item = source === 'events' ? decodeEvent(Buffer.from(message.data).toString()) : toSaid(message);
    const { position } = message;
    const delivery = { key: positionKey(position), time: new Date(position.timeUs / 1000), attempt };
    try {
      if (item) await handle(item as Item<S>, delivery);
      return undefined;
    } catch (error) {
      onError(error, delivery);
      return Math.min(FIRST_RETRY_MS * 3 ** (attempt - 1), LONGEST_RETRY_MS);
    }
  };
  const { ended } = await bus.subscriptions.start({ ...settings, name }, deliver, closing.signal);
  const close = (): Promise<void> => {
    closing.abort();
    return ended;
  };
  return { ended, close };
}

function warn(error: unknown): void {
  process.emitWarning(`A subscription's handler failed, and is tried again: ${String(error)}`);
}

function toSaid(message: Message): Said {
  const { headers, data } = message;
  const { vm, id } = originOf(message);
  const contentType = headerValue(headers, HEADER.contentType);
  const error = headerValue(headers, HEADER.error);
  const traceparent = headerValue(headers, HEADER.traceparent);
  return { vm, id, data, contentType, error, traceparent, text: () => new TextDecoder().decode(data) };
}
