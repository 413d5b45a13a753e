import { randomUUID } from 'node:crypto';
import { AckPolicy, type Consumer, type ConsumerConfig, DeliverPolicy } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import type { Connection } from '../connection/connection.js';

/** Opens a consumer for one reading, which the server drops after `idleMs`. `pending` is about how much it has. */
export async function openTemporaryConsumer(
  bus: Connection,
  stream: string,
  purpose: string,
  idleMs: number,
  config: Partial<ConsumerConfig>,
): Promise<{ consumer: Consumer; pending: number }> {
  const info = await bus.call(() =>
    bus.jsm.consumers.add(stream, {
      name: `${purpose}-${randomUUID()}`,
      deliver_policy: DeliverPolicy.All,
      ack_policy: AckPolicy.None,
      inactive_threshold: nanos(idleMs),
      mem_storage: true,
      num_replicas: 1,
      ...config,
    }),
  );
  return { consumer: bus.js.consumers.getConsumerFromInfo(info), pending: info.num_pending };
}
