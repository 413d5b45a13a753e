// The consumers that all hosts share. No VM has one of its own.
import { setTimeout } from 'node:timers/promises';
import { AckPolicy, type ConsumerConfig, DeliverPolicy, type JsMsg } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { messageOf } from '../../../schemas/errors.js';
import type { Connection } from '../connection/connection.js';
import { ignoring } from '../connection/errors.js';
import { fromDelivery } from '../storage/stream.js';
import type { Message } from '../stored.js';
import { STREAM } from './definitions.js';

/** A dead host's delivery goes to another host after this long. A duplicate does no harm, so the wait is short. */
const ACK_WAIT_MS = 2000;
const RETRY_MS = 1000;
/** A pull is lost silently when its leader dies. The client pulls again after two missed beats, or else after an expiry. */
const PULL = { idle_heartbeat: 1000, expires: 3000, abort_on_missing_resource: true };

/** Tells hosts that something was stored for a VM, without its body. In these configs, -1 means no limit. */
const arrivals = { name: 'arrivals', atOnce: 64, config: { headers_only: true, max_ack_pending: -1 } };

const CONSUMERS = {
  urgent: { stream: STREAM.commands, name: 'intake', atOnce: 1, config: { max_ack_pending: 1 } },
  controlArrivals: { stream: STREAM.control, ...arrivals },
  inboxArrivals: { stream: STREAM.inbox, ...arrivals },
  partArrivals: { stream: STREAM.parts, ...arrivals },
  // A wake-up that is not yet due is handed back with a delay, so the server acts as the index by time.
  alarms: { stream: STREAM.alarms, name: 'alarms', atOnce: 64, config: { max_ack_pending: -1 } },
} satisfies Record<string, { stream: string; name: string; atOnce: number; config: Partial<ConsumerConfig> }>;

export type ConsumerName = keyof typeof CONSUMERS;

/**
 * Creates the missing consumers, and ignores the errors that come when another host was first. Returns the streams
 * that have lost messages which a consumer had been given. Each such consumer is deleted and created anew.
 */
export async function ensureConsumers(bus: Connection): Promise<string[]> {
  const shortened: string[] = [];
  for (const { stream, name, config } of Object.values(CONSUMERS)) {
    await bus.call(async () => {
      const existing = await bus.jsm.consumers.info(stream, name).catch(ignoring('consumerNotFound'));
      if (existing) {
        if (existing.delivered.stream_seq <= (await bus.jsm.streams.info(stream)).state.last_seq) return;
        // The consumer is past the stream's end, and would skip new messages that reuse the lost sequences.
        shortened.push(stream);
        await bus.jsm.consumers.delete(stream, name).catch(ignoring('consumerNotFound'));
      }
      const settings = {
        durable_name: name,
        ack_policy: AckPolicy.Explicit,
        deliver_policy: DeliverPolicy.All,
        ack_wait: nanos(ACK_WAIT_MS),
        // Zero means as many replicas as the stream has, also after an operator changes that.
        num_replicas: 0,
        max_deliver: -1,
        ...config,
      };
      await bus.jsm.consumers.add(stream, settings).catch(ignoring('consumerExists', 'consumerNameInUse'));
    });
  }
  return shortened;
}

/** The warning for a stream that has lost messages which it had stored. */
export function lostTailWarning(stream: string = STREAM.inbox): string {
  return `The bus has lost the last messages of ${stream}. Requests that it had acknowledged may be gone.`;
}

interface ConsumeOptions {
  /** The message is acknowledged on true. Otherwise it comes again: soon, or after that many milliseconds. */
  handle(message: Message): Promise<boolean | number>;
  onError(message: string): void;
  signal: AbortSignal;
}

/** Handles a shared consumer's messages, until the signal is aborted and the handlers that had begun have finished. */
export async function consume(bus: Connection, which: ConsumerName, options: ConsumeOptions): Promise<void> {
  const { stream, name, atOnce } = CONSUMERS[which];
  const { signal } = options;
  const working = new Set<Promise<void>>();
  const isStopped = (): boolean => signal.aborted || bus.closed.aborted;
  while (!isStopped()) {
    try {
      const consumer = await bus.call(() => bus.js.consumers.get(stream, name));
      const deliveries = await consumer.consume({ ...PULL, max_messages: Math.max(atOnce, 8) });
      const stop = (): void => deliveries.stop();
      signal.addEventListener('abort', stop);
      // A pull that was sent before the outage is gone, and the client can take long to notice.
      bus.once('reconnect', stop);
      try {
        if (isStopped()) break;
        for await (const delivery of deliveries) {
          const work = handleOne(delivery, options).finally(() => working.delete(work));
          working.add(work);
          if (working.size >= atOnce) await Promise.race(working);
        }
      } finally {
        stop();
        signal.removeEventListener('abort', stop);
        bus.off('reconnect', stop);
      }
    } catch (error) {
      if (isStopped()) break;
      options.onError(`Reading ${stream} failed and starts again: ${messageOf(error)}`);
      await setTimeout(RETRY_MS);
      await ensureConsumers(bus).catch((cause: unknown) => options.onError(messageOf(cause)));
    }
  }
  await Promise.all(working);
}

async function handleOne(delivery: JsMsg, options: ConsumeOptions): Promise<void> {
  try {
    const done = await options.handle(fromDelivery(delivery));
    if (done === true) delivery.ack();
    else delivery.nak(done === false ? RETRY_MS : done);
  } catch (error) {
    if (!options.signal.aborted)
      options.onError(`A message on ${delivery.subject} will come again: ${messageOf(error)}`);
  }
}
