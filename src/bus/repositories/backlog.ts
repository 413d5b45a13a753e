// OLD-API
// The bytes that wait for one VM. Anyone can publish them and JetStream cannot limit them by subject, so hosts measure
// them and mark a VM that is over its budget. Torpor's clients look for that mark before they send a large message.
import { randomUUID } from 'node:crypto';
import { AckPolicy, DeliverPolicy } from '@nats-io/jetstream';
import { nanos } from '@nats-io/transport-node';
import { FullInbox } from '../../../schemas/records/agent.js';
import { BUDGETS } from '../../../schemas/budgets.js';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { headerValue } from '../../../schemas/values/headers.js';
import { MIB } from '../../../schemas/limits.js';
import type { Position } from '../../../schemas/records/position.js';
import type { Bus } from '../bus.js';
import { fromDelivery, type Message } from '../storage/messages.js';
import { STREAM } from '../streams/definitions.js';
import { PREFIX, subjects } from '../streams/subjects.js';
import { Table } from '../storage/table.js';

const BATCH = 1000;
const PULL_MS = 2000;

export const fullInboxTable = (bus: Bus): Table<FullInbox> =>
  new Table(bus, { stream: STREAM.full, prefix: PREFIX.full }, FullInbox);

export function inboxFull(vm: string): TorporError {
  return new TorporError(
    'queue_full',
    `${vm} has ${BUDGETS.inbox / MIB} MiB of large messages waiting, which is the limit. Send this again when it has worked through them, or delete its large dead letters.`,
  );
}

/** A user who may not read the mark is not held back here. */
export async function assertInboxHasRoom(bus: Bus, vm: string): Promise<void> {
  const mark = await fullInboxTable(bus)
    .get(vm)
    .catch((error: unknown) => {
      if (!hasCode(error, 'forbidden')) throw error;
    });
  if (mark) throw inboxFull(vm);
}

/** Of a message that was delivered without its body. */
export function announcedBytes({ headers }: Message): number {
  const body = Number(headerValue(headers.toReversed(), 'Nats-Msg-Size')) || 0;
  return headers.reduce((sum, [name, value]) => sum + name.length + value.length, body);
}

/** The size of each of a VM's messages, or of their parts, oldest first. No body is read. */
export async function measureBacklog(
  bus: Bus,
  stream: 'inbox' | 'parts',
  vm: string,
): Promise<{ position: Position; bytes: number }[]> {
  const info = await bus.call(() =>
    bus.jsm.consumers.add(STREAM[stream], {
      name: `measure-${randomUUID()}`,
      filter_subject: stream === 'inbox' ? subjects.inbox(vm) : subjects.parts(vm),
      deliver_policy: DeliverPolicy.All,
      ack_policy: AckPolicy.None,
      headers_only: true,
      inactive_threshold: nanos(5 * PULL_MS),
      mem_storage: true,
      num_replicas: 1,
    }),
  );
  const consumer = bus.js.consumers.getConsumerFromInfo(info);
  const sizes: { position: Position; bytes: number }[] = [];
  try {
    for (let left = info.num_pending; left > 0; left -= BATCH) {
      for await (const delivery of await consumer.fetch({
        max_messages: Math.min(left, BATCH),
        expires: PULL_MS,
      })) {
        const message = fromDelivery(delivery);
        sizes.push({ position: message.position, bytes: announcedBytes(message) });
      }
    }
    return sizes;
  } finally {
    // If this fails, the bus drops the consumer by itself.
    await consumer.delete().catch(() => false);
  }
}
