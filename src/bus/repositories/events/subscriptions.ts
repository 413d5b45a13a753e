import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import {
  AckPolicy,
  type Consumer,
  type ConsumerConfig,
  type ConsumerInfo,
  DeliverPolicy,
  type JsMsg,
} from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { TorporError } from '../../../../schemas/errors.js';
import { parse } from '../../../../schemas/parsing/parse.js';
import type { Source } from '../../../../schemas/records/gateway.js';
import { isAfter, type Position, START } from '../../../../schemas/records/position.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { Name } from '../../../../schemas/values/names.js';
import { ignoring } from '../../connection/errors.js';
import { fromDelivery, type Stream, type Streams } from '../../storage/stream.js';
import type { Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

/** After a reader dies, its messages go to the next reader this much later. */
const ACK_WAIT_MS = 10_000;
/** The shortest pull that the client allows. Closing a subscription waits for its pulls to end. */
const EXPIRES_MS = 1000;
const RETRY_MS = 1000;
/** In an unordered subscription, this many messages can wait for a retry before later ones are held back. */
const MAX_UNFINISHED = 10_000;

interface Settings {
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

/** Returns the milliseconds until the message is to be delivered again, or undefined to acknowledge it. */
type Handle = (message: Message, attempt: number) => Promise<number | undefined>;

/** Users' durable consumers of events, replies or the outbox. The bus keeps the position of each. */
export class Subscriptions {
  constructor(private readonly streams: Pick<Streams, Source>) {}

  /** Creates the subscription unless it exists, and starts to read it. See `Subscription.read` for when `ended` settles. */
  async start(settings: Settings, handle: Handle, signal: AbortSignal): Promise<{ ended: Promise<void> }> {
    const subscription = new Subscription(this.streams[settings.source], settings);
    return { ended: subscription.read(await subscription.open(settings.from), handle, signal) };
  }

  /** Returns false if there was no such subscription. */
  async delete(source: Source, name: string): Promise<boolean> {
    const { bus, name: stream } = this.streams[source];
    const consumer = consumerName(name);
    const deleted = await bus.call(() =>
      bus.jsm.consumers.delete(stream, consumer).catch(ignoring('consumerNotFound')),
    );
    return deleted ?? false;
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

/** One durable consumer, and the loops that read it. */
class Subscription {
  /** In an ordered subscription, the last message that was handled. */
  #handled = START;

  constructor(
    private readonly stream: Stream,
    private readonly settings: Settings,
  ) {}

  async open(from: Settings['from']): Promise<Consumer> {
    const { bus } = this.stream;
    const { source, name, vm, type, concurrency } = this.settings;
    const filter = source === 'events' ? subjects.events(type, vm) : subjects[source](vm);
    const config = {
      durable_name: consumerName(name),
      // The id tells this consumer from a later one of the same name. `created` cannot, as a server's restart shifts it.
      metadata: { id: randomUUID() },
      filter_subject: filter,
      deliver_policy: from === 'now' ? DeliverPolicy.StartSequence : DeliverPolicy.All,
      ...(from === 'now' && { opt_start_seq: (await this.stream.info()).state.last_seq + 1 }),
      ack_policy: AckPolicy.Explicit,
      ack_wait: nanos(ACK_WAIT_MS),
      max_ack_pending: concurrency === 1 ? 1 : MAX_UNFINISHED,
      max_deliver: -1,
    };
    const info = await bus.call(async () => (await this.#info()) ?? this.#create(config));
    if (info.config.filter_subject !== filter || info.config.max_ack_pending !== config.max_ack_pending)
      throw new TorporError(
        'conflict',
        'A subscription of that name exists with another filter or order. Unsubscribe it, or use another name.',
      );
    return bus.js.consumers.getConsumerFromInfo(info);
  }

  /** Returns once `signal` aborts or the consumer is deleted, and running handlers have ended. Waits out outages. */
  async read(consumer: Consumer, handle: Handle, signal: AbortSignal): Promise<void> {
    const { bus } = this.stream;
    let isDeleted = false;
    const isOver = (): boolean => isDeleted || signal.aborted || bus.closed.aborted;
    const reopen = async (): Promise<void> => {
      const found = await this.#findAgain(consumer);
      if (found) consumer = found;
      else isDeleted = true;
    };
    const work = async (delivery: JsMsg): Promise<void> => {
      const heartbeat = setInterval(() => bus.isConnected && delivery.working(), ACK_WAIT_MS / 3);
      const attempt = async (): ReturnType<Handle> =>
        isOver() ? 0 : this.#handleUnlessStale(consumer, delivery, handle);
      const retryMs = await attempt().finally(() => clearInterval(heartbeat));
      if (retryMs === undefined) await delivery.ackAck();
      else delivery.nak(retryMs);
    };
    const pull = async (): Promise<void> => {
      while (!isOver()) {
        try {
          const delivery = await consumer.next({ expires: EXPIRES_MS });
          if (delivery) await work(delivery);
        } catch {
          // Whatever was not acknowledged comes again.
          if (!isOver() && bus.isConnected) await reopen().catch(() => undefined);
          if (!isOver()) await setTimeout(RETRY_MS);
        }
      }
    };
    await Promise.all(Array.from({ length: this.settings.concurrency }, pull));
    await bus.flush();
  }

  async #handleUnlessStale(consumer: Consumer, delivery: JsMsg, handle: Handle): ReturnType<Handle> {
    const message = fromDelivery(delivery);
    if (await this.#isStale(consumer, message.position)) return undefined;
    const retryMs = await handle(message, delivery.info.deliveryCount);
    if (retryMs === undefined && this.settings.concurrency === 1) this.#handled = message.position;
    return retryMs;
  }

  /**
   * True for a message that this reader has handled, or that is older than the subscription's start.
   * nats-server 2.10 rewrites a consumer's position in place. If it stops in the middle of that, it forgets the position
   * and delivers the whole stream again, even what came before the consumer's start.
   */
  async #isStale(consumer: Consumer, position: Position): Promise<boolean> {
    const { config, created } = await consumer.info(true);
    // `Date.parse` rounds down to a millisecond, so 1 is added.
    const beforeStart = { seq: (config.opt_start_seq ?? 1) - 1, timeUs: (Date.parse(created) + 1) * 1000 };
    if (isAfter(position, beforeStart) && isAfter(position, this.#handled)) return false;
    // Someone who unsubscribes and subscribes again wants to hear everything again.
    const current = await this.stream.bus.call(() => this.#info());
    return current?.config.metadata?.id === config.metadata?.id;
  }

  /** Returns undefined if the consumer was unsubscribed. If it was lost with its whole stream, it is created again. */
  async #findAgain(consumer: Consumer): Promise<Consumer | undefined> {
    const known = await consumer.info(true);
    const info = await this.stream.bus.call(() => this.#info());
    if (info) return info.config.filter_subject === known.config.filter_subject ? consumer : undefined;
    const { created } = await this.stream.info();
    return Date.parse(created) > Date.parse(known.created) ? this.open('start') : undefined;
  }

  /** Of two subscribers that create the consumer at once, the loser takes the winner's. */
  async #create(config: Partial<ConsumerConfig>): Promise<ConsumerInfo> {
    try {
      return await this.stream.bus.jsm.consumers.add(this.stream.name, config);
    } catch (error) {
      const winner = await this.#info();
      if (!winner) throw error;
      return winner;
    }
  }

  #info(): Promise<ConsumerInfo | undefined> {
    const name = consumerName(this.settings.name);
    return this.stream.bus.jsm.consumers.info(this.stream.name, name).catch(ignoring('consumerNotFound'));
  }
}
