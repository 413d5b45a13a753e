import type { ConsumerInfo } from '@nats-io/jetstream';
import type { Message } from '../stored.js';
import type { Stream } from './stream.js';

/** The consumers' state is cached for this long, so that a series of deletes asks the server only once. */
const FRESH_MS = 250;

/** The durable consumers that had unacknowledged messages at `atMs`, when the stream ended at `coversSeq`. */
interface Subscribers {
  behind: ConsumerInfo[];
  atMs: number;
  coversSeq: number;
}

/** The messages of a stream that some durable subscriber has yet to acknowledge. */
export class UnreadMessages {
  #known: Subscribers | undefined;

  constructor(private readonly stream: Stream) {}

  async has({ subject, position: { seq } }: Message): Promise<boolean> {
    let known = this.#known;
    if (!known || seq > known.coversSeq || performance.now() - known.atMs > FRESH_MS)
      known = this.#known = await this.#listSubscribers();
    return known.behind.some(
      ({ config, ack_floor }) =>
        ack_floor.stream_seq < seq &&
        (config.filter_subjects ?? [config.filter_subject ?? '>']).some((filter) => matches(filter, subject)),
    );
  }

  #listSubscribers(): Promise<Subscribers> {
    const { bus, name } = this.stream;
    return bus.call(async () => {
      const { last_seq: coversSeq, consumer_count } = (await bus.jsm.streams.info(name)).state;
      const behind: ConsumerInfo[] = [];
      for await (const consumer of consumer_count > 0 ? bus.jsm.consumers.list(name) : [])
        if (consumer.config.durable_name && consumer.num_pending + consumer.num_ack_pending > 0)
          behind.push(consumer);
      return { behind, atMs: performance.now(), coversSeq };
    });
  }
}

function matches(filter: string, subject: string): boolean {
  const tokens = subject.split('.');
  return filter.split('.').every((token, index) => ['*', '>', tokens[index]].includes(token));
}
