// The consumers that all hosts share. No VM has one of its own.
import { setTimeout } from 'node:timers/promises';
import { AckPolicy, type ConsumerConfig, DeliverPolicy, type JsMsg } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { messageOf } from '../../../schemas/errors.js';
import type { Connection } from '../connection/connection.js';
import { isJetStreamError, type JETSTREAM_ERROR } from '../connection/errors.js';
import { fromDelivery, type Message } from '../storage/messages.js';
import { STREAM } from './definitions.js';

/** How long a dead host's delivery waits for another. A duplicate does no harm, so this is short. */
const ACK_WAIT_MS = 2000;
const RETRY_MS = 1000;
/** A pull dies in silence with its leader. The client pulls again after two missed beats, or else after an expiry. */
const PULL = { idle_heartbeat: 1000, expires: 3000 };

const arrivals = { name: 'arrivals', atOnce: 64, config: { headers_only: true, max_ack_pending: -1 } };

const CONSUMERS = {
  urgent: { stream: STREAM.commands, name: 'intake', atOnce: 1, config: { max_ack_pending: 1 } },
  controlArrivals: { stream: STREAM.control, ...arrivals },
  inboxArrivals: { stream: STREAM.inbox, ...arrivals },
  partArrivals: { stream: STREAM.parts, ...arrivals },
  // The server keeps each alarm back until it is due, so it is the index by time.
  alarms: { stream: STREAM.alarms, name: 'alarms', atOnce: 64, config: { max_ack_pending: -1 } },
} satisfies Record<string, { stream: string; name: string; atOnce: number; config: Partial<ConsumerConfig> }>;

export type ConsumerName = keyof typeof CONSUMERS;

/** Creates those that are missing. Returns the streams that have lost messages which a consumer had been given. */
export async function ensureConsumers(bus: Connection): Promise<string[]> {
  const shortened: string[] = [];
  for (const { stream, name, config } of Object.values(CONSUMERS)) {
    await bus.call(async () => {
      const existing = await bus.jsm.consumers.info(stream, name).catch(unless('consumerNotFound'));
      if (existing) {
        if (existing.delivered.stream_seq <= (await bus.jsm.streams.info(stream)).state.last_seq) return;
        // It would pass over the messages that reuse those sequences.
        shortened.push(stream);
        await bus.jsm.consumers.delete(stream, name).catch(unless('consumerNotFound'));
      }
      const common = {
        ack_policy: AckPolicy.Explicit,
        deliver_policy: DeliverPolicy.All,
        ack_wait: nanos(ACK_WAIT_MS),
        // As many as its stream has, also after an operator changes that.
        num_replicas: 0,
      };
      await bus.jsm.consumers
        .add(stream, { durable_name: name, ...common, max_deliver: -1, ...config })
        .catch(unless('consumerExists', 'consumerNameInUse'));
    });
  }
  return shortened;
}

/** The warning for a stream that has lost messages which it had stored. */
export function lostTailWarning(stream: string = STREAM.inbox): string {
  return `The bus has lost the last messages of ${stream}. Requests that it had acknowledged may be gone.`;
}

/** For what another host may have done first. */
function unless(...names: (keyof typeof JETSTREAM_ERROR)[]): (error: unknown) => void {
  return (error) => {
    if (!isJetStreamError(error, ...names)) throw error;
  };
}

interface Handling {
  /** The message is acknowledged on true. Otherwise it comes again: soon, or after that many milliseconds. */
  handle(message: Message): Promise<boolean | number>;
  onError(message: string): void;
  signal: AbortSignal;
}

/** Runs until the signal is aborted and what had begun is finished. */
export async function consume(bus: Connection, which: ConsumerName, handling: Handling): Promise<void> {
  const { stream, name, atOnce } = CONSUMERS[which];
  const { signal } = handling;
  const working = new Set<Promise<void>>();
  const stopped = (): boolean => signal.aborted || bus.closed.aborted;
  while (!stopped()) {
    try {
      const consumer = await bus.call(() => bus.js.consumers.get(stream, name));
      const deliveries = await consumer.consume({
        max_messages: Math.max(atOnce, 8),
        ...PULL,
        abort_on_missing_resource: true,
      });
      const stop = (): void => {
        deliveries.stop();
      };
      signal.addEventListener('abort', stop);
      // A pull that was sent before the outage is gone, and the client can take long to notice.
      bus.once('reconnect', stop);
      try {
        if (stopped()) break;
        for await (const delivery of deliveries) {
          const work = handleOne(delivery, handling).finally(() => working.delete(work));
          working.add(work);
          if (working.size >= atOnce) await Promise.race(working);
        }
      } finally {
        stop();
        signal.removeEventListener('abort', stop);
        bus.off('reconnect', stop);
      }
    } catch (error) {
      if (stopped()) break;
      handling.onError(`Reading ${stream} failed and starts again: ${messageOf(error)}`);
      await setTimeout(RETRY_MS);
      await ensureConsumers(bus).catch((cause: unknown) => {
        handling.onError(messageOf(cause));
      });
    }
  }
  await Promise.all(working);
}

async function handleOne(delivery: JsMsg, handling: Handling): Promise<void> {
  try {
    const done = await handling.handle(fromDelivery(delivery));
    if (done === true) delivery.ack();
    else delivery.nak(done === false ? RETRY_MS : done);
  } catch (error) {
    if (!handling.signal.aborted)
      handling.onError(`A message on ${delivery.subject} will come again: ${messageOf(error)}`);
  }
}
