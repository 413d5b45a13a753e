import { DeliverPolicy } from '@nats-io/jetstream';
import { CloudEvent } from '../../schemas/events.js';
import { HEADER } from '../../schemas/headers.js';
import type { Bus } from './bus.js';
import { encodeJson, nextMessage, toHeaders } from './messages.js';
import { STREAM } from './streams.js';
import { subjects } from './subjects.js';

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

export interface EventFilter {
  name?: string | undefined;
  /** `<noun>.<verb>`, where either may be `*`. */
  kind?: string | undefined;
  follow: boolean;
  signal?: AbortSignal | undefined;
}

/** Yields the stored events, oldest first, and with `follow` each later one. */
export async function* readEvents(
  bus: Bus,
  { name, kind, follow, signal }: EventFilter,
): AsyncGenerator<StoredEvent> {
  const filter = subjects.events(kind, name);
  if (!(await nextMessage(bus, STREAM.events, filter, 0)) && !follow) return;
  const options = { filter_subjects: filter, deliver_policy: DeliverPolicy.All, inactive_threshold: 30_000 };
  const consumer = await bus.call(() => bus.js.consumers.get(STREAM.events, options));
  const deliveries = await consumer.consume();
  const stop = (): void => {
    deliveries.stop();
  };
  for (const source of [signal, bus.closed]) source?.addEventListener('abort', stop);
  try {
    if (signal?.aborted) return;
    for await (const delivery of deliveries) {
      const event = decodeEvent(delivery.string());
      if (event) yield { event, seq: delivery.seq };
      if (!follow && delivery.info.pending === 0) return;
    }
  } finally {
    for (const source of [signal, bus.closed]) source?.removeEventListener('abort', stop);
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
