import { setTimeout } from 'node:timers/promises';
import { AckPolicy, type Consumer, DeliverPolicy, type JsMsg } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { TorporError } from '../../../../schemas/errors.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import type { Source } from '../../../../schemas/records/gateway.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { Name } from '../../../../schemas/values/names.js';
import type { Connection } from '../../connection/connection.js';
import { isJetStreamError } from '../../connection/errors.js';
import { fromDelivery, streamInfo } from '../../storage/messages.js';
import type { Message } from '../../stored.js';
import { STREAM } from '../../streams/definitions.js';
import { subjects } from '../../streams/subjects.js';

/** After a reader dies, its messages go to the next reader this much later. */
const ACK_WAIT_MS = 10_000;
/** The shortest pull that the client allows. Closing a subscription waits for its pulls to end. */
const EXPIRES_MS = 1000;
const RETRY_MS = 1000;
/** In an unordered subscription, this many messages can wait for a retry before later ones are held back. */
const MAX_UNFINISHED = 10_000;

interface SubscriptionSettings {
  source: Source;
  name: string;
  vm?: string | undefined;
  /** Selects events, such as `vm.restored` or `exec.*`. */
  type?: string | undefined;
  /** Where a new subscription begins. */
  from: 'start' | 'now';
  /** With 1, messages come in order, and one that fails holds back the rest. */
  concurrency: number;
}

type Durable = Pick<SubscriptionSettings, 'name' | 'from' | 'concurrency'> & {
  stream: string;
  filter: string;
};

/** Returns the milliseconds until the message is to be delivered again, or undefined to acknowledge it. */
type Handle = (message: Message, attempt: number) => Promise<number | undefined>;

/** Users' durable consumers of events, replies or the outbox. The bus keeps the position of each. */
export class Subscriptions {
  constructor(private readonly bus: Connection) {}

  /** Creates the subscription unless it exists, and starts to read it. See `readDurable` for when `ended` settles. */
  async start(
    { source, name, vm, type, from, concurrency }: SubscriptionSettings,
    handle: Handle,
    signal: AbortSignal,
  ): Promise<{ ended: Promise<void> }> {
    const filter = source === 'events' ? subjects.events(type, vm) : subjects[source](vm);
    const durable = { stream: STREAM[source], name: consumerName(name), filter, from, concurrency };
    return { ended: readDurable(this.bus, await openDurable(this.bus, durable), durable, handle, signal) };
  }

  /** Returns false if there was no such subscription. */
  delete(source: Source, name: string): Promise<boolean> {
    const consumer = consumerName(name);
    return this.bus.call(() =>
      this.bus.jsm.consumers.delete(STREAM[source], consumer).catch((error: unknown) => {
        if (!isJetStreamError(error, 'consumerNotFound')) throw error;
        return false;
      }),
    );
  }
}

/** The VM that published a reply or an outbox message, and the id of the request or of the message itself. */
export function originOf({ subject, headers }: Message): { vm: string; id: string } {
  const [, , vm = '', id = headerValue(headers, HEADER.id) ?? ''] = subject.split('.');
  return { vm, id };
}

function consumerName(name: string): string {
  return `user-${parse(Name, name, 'name of a subscription')}`;
}

async function openDurable(
  bus: Connection,
  { stream, name, filter, from, concurrency }: Durable,
): Promise<Consumer> {
  const config = {
    durable_name: name,
    filter_subject: filter,
    deliver_policy: from === 'now' ? DeliverPolicy.New : DeliverPolicy.All,
    ack_policy: AckPolicy.Explicit,
    ack_wait: nanos(ACK_WAIT_MS),
    max_ack_pending: concurrency === 1 ? 1 : MAX_UNFINISHED,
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
async function readDurable(
  bus: Connection,
  consumer: Consumer,
  durable: Durable,
  handle: Handle,
  signal: AbortSignal,
): Promise<void> {
  let current = consumer;
  let isDeleted = false;
  const isOver = (): boolean => isDeleted || signal.aborted || bus.closed.aborted;
  const reopen = async (): Promise<void> => {
    const found = await findAgain(bus, current, durable);
    if (found) current = found;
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
        const delivery = await current.next({ expires: EXPIRES_MS });
        if (delivery) await work(delivery);
      } catch {
        // Whatever was not acknowledged comes again.
        if (!isOver() && bus.isConnected) await reopen().catch(() => undefined);
        if (!isOver()) await setTimeout(RETRY_MS);
      }
    }
  };
  await Promise.all(Array.from({ length: durable.concurrency }, pull));
  if (bus.isConnected) await bus.nc.flush().catch(() => undefined);
}

/** Returns undefined if the consumer was unsubscribed. One that was lost with its whole stream is created again. */
async function findAgain(
  bus: Connection,
  consumer: Consumer,
  durable: Durable,
): Promise<Consumer | undefined> {
  const { stream, name } = durable;
  const known = await consumer.info(true);
  try {
    const { config } = await bus.call(() => bus.jsm.consumers.info(stream, name));
    return config.filter_subject === known.config.filter_subject ? consumer : undefined;
  } catch (error) {
    if (!isJetStreamError(error, 'consumerNotFound')) throw error;
    const { created } = await streamInfo(bus, stream);
    return Date.parse(created) > Date.parse(known.created) ? openDurable(bus, durable) : undefined;
  }
}
