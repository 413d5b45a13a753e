// OLD-API
// Durable consumers of the streams that users read. The bus keeps their position.
import { AckPolicy, type Consumer, DeliverPolicy, type JsMsg } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { TorporError } from '../../../schemas/errors.js';
import { type Bus, isJetStreamError } from '../bus.js';
import { fromDelivery, type Message } from '../storage/messages.js';

/** After a reader dies, what it had goes to the next one this much later. */
const ACK_WAIT_MS = 10_000;
/** The shortest pull that the client allows. Closing a subscription waits for its pulls to end. */
const EXPIRES_MS = 1000;
const RETRY_MS = 1000;
/** Of an unordered subscription: how many can wait for a retry before later ones are held back. */
const MOST_UNFINISHED = 10_000;

interface Durable {
  stream: string;
  name: string;
  filter: string;
  /** Where a new one begins. */
  from: 'start' | 'now';
  /** With 1, they come in order, and one that fails holds back the rest. */
  atOnce: number;
}

/** Gives how long until the message is to come again, or nothing if it is done with. */
type Handle = (message: Message, attempt: number) => Promise<number | undefined>;

export async function openDurable(
  bus: Bus,
  { stream, name, filter, from, atOnce }: Durable,
): Promise<Consumer> {
  const config = {
    durable_name: name,
    filter_subject: filter,
    deliver_policy: from === 'now' ? DeliverPolicy.New : DeliverPolicy.All,
    ack_policy: AckPolicy.Explicit,
    ack_wait: nanos(ACK_WAIT_MS),
    max_ack_pending: atOnce === 1 ? 1 : MOST_UNFINISHED,
    max_deliver: -1,
  };
  const info = await bus.call(() =>
    bus.jsm.consumers.info(stream, name).catch((error: unknown) => {
      if (!isJetStreamError(error, 'consumerNotFound')) throw error;
      return bus.jsm.consumers.add(stream, config);
    }),
  );
  if (info.config.filter_subject !== filter || info.config.max_ack_pending !== config.max_ack_pending)
    throw new TorporError(
      'conflict',
      'A subscription of that name exists with another filter or order. Unsubscribe it, or use another name.',
    );
  return bus.js.consumers.getConsumerFromInfo(info);
}

/** Returns once `signal` is aborted or the consumer is deleted, and what was begun is finished. It waits out outages. */
export async function readDurable(
  bus: Bus,
  consumer: Consumer,
  durable: Durable,
  handle: Handle,
  signal: AbortSignal,
): Promise<void> {
  let [own, isDeleted] = [consumer, false];
  const isOver = (): boolean => isDeleted || signal.aborted || bus.closed.aborted;
  const reopen = async (): Promise<void> => {
    const found = await findAgain(bus, own, durable);
    if (found) own = found;
    else isDeleted = true;
  };
  const work = async (delivery: JsMsg): Promise<void> => {
    const heartbeat = setInterval(() => bus.isConnected && delivery.working(), ACK_WAIT_MS / 3);
    const retryMs = isOver()
      ? 0
      : await handle(fromDelivery(delivery), delivery.info.deliveryCount).finally(() =>
          clearInterval(heartbeat),
        );
    clearInterval(heartbeat);
    if (retryMs === undefined) await delivery.ackAck();
    else delivery.nak(retryMs);
  };
  const pull = async (): Promise<void> => {
    while (!isOver()) {
      try {
        const delivery = await own.next({ expires: EXPIRES_MS });
        if (delivery) await work(delivery);
      } catch {
        // Whatever was not acknowledged comes again.
        if (!isOver() && bus.isConnected) await reopen().catch(() => undefined);
        if (!isOver()) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  };
  await Promise.all(Array.from({ length: durable.atOnce }, pull));
  if (bus.isConnected) await bus.nc.flush().catch(() => undefined);
}

/** Undefined if it was unsubscribed. One that was lost with its whole stream is made again. */
async function findAgain(bus: Bus, consumer: Consumer, durable: Durable): Promise<Consumer | undefined> {
  const { stream, name } = durable;
  const known = await consumer.info(true);
  try {
    const { config } = await bus.call(() => bus.jsm.consumers.info(stream, name));
    return config.filter_subject === known.config.filter_subject ? consumer : undefined;
  } catch (error) {
    if (!isJetStreamError(error, 'consumerNotFound')) throw error;
    const { created } = await bus.call(() => bus.jsm.streams.info(stream));
    return Date.parse(created) > Date.parse(known.created) ? openDurable(bus, durable) : undefined;
  }
}

/** False if there was none. */
export function deleteDurable(bus: Bus, stream: string, name: string): Promise<boolean> {
  return bus.call(() =>
    bus.jsm.consumers.delete(stream, name).catch((error: unknown) => {
      if (!isJetStreamError(error, 'consumerNotFound')) throw error;
      return false;
    }),
  );
}
