import { BUDGETS } from '../../../../schemas/budgets.js';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import { MIB } from '../../../../schemas/limits.js';
import type { FullInbox } from '../../../../schemas/records/agent.js';
import type { Position } from '../../../../schemas/records/position.js';
import { headerValue } from '../../../../schemas/values/headers.js';
import { fromDelivery, type Streams } from '../../storage/stream.js';
import type { Table } from '../../storage/table.js';
import type { Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

const BATCH = 1000;
const PULL_MS = 2000;
const IDLE_MS = 5 * PULL_MS;

export interface MessageSize {
  position: Position;
  bytes: number;
}

/**
 * The bytes that wait for each VM. Anyone can publish to a VM and JetStream cannot limit bytes by subject, so hosts
 * measure each VM and mark one that is over its budget. Torpor's clients check the mark before a large message.
 */
export class Backlog {
  constructor(
    private readonly streams: Pick<Streams, 'inbox' | 'parts'>,
    readonly marks: Table<FullInbox>,
  ) {}

  /** Throws `queue_full` if the VM is marked. A user who may not read the mark is let through. */
  async assertRoom(vm: string): Promise<void> {
    const mark = await this.marks.get(vm).catch((error: unknown) => {
      if (!hasCode(error, 'forbidden')) throw error;
    });
    if (mark) throw inboxFull(vm);
  }

  /** The size of each of a VM's messages, or of their parts, oldest first. No body is read. */
  async measure(kind: 'inbox' | 'parts', vm: string): Promise<MessageSize[]> {
    const config = { filter_subject: subjects[kind](vm), headers_only: true };
    const { consumer, pending } = await this.streams[kind].openTemporaryConsumer('measure', IDLE_MS, config);
    const sizes: MessageSize[] = [];
    try {
      for (let left = pending; left > 0; left -= BATCH) {
        const batch = await consumer.fetch({ max_messages: Math.min(left, BATCH), expires: PULL_MS });
        for await (const delivery of batch) {
          const message = fromDelivery(delivery);
          sizes.push({ position: message.position, bytes: announcedBytes(message) });
        }
      }
      return sizes;
    } finally {
      // A failed delete is harmless: the server drops an idle consumer by itself.
      await consumer.delete().catch(() => false);
    }
  }

  /** The VM's name, which may be invalid, and the size of a message or a part that was delivered without its body. */
  describeArrival(arrival: Message): { vm: string | undefined; bytes: number } {
    return { vm: arrival.subject.split('.')[2], bytes: announcedBytes(arrival) };
  }
}

export function inboxFull(vm: string): TorporError {
  return new TorporError(
    'queue_full',
    `${vm} has ${BUDGETS.inbox / MIB} MiB of large messages waiting, which is the limit. Send this again when it has worked through them, or delete its large dead letters.`,
  );
}

/** The server gives the size of an omitted body in a header, which it adds after the sender's own. */
function announcedBytes({ headers }: Message): number {
  const body = Number(headerValue(headers.toReversed(), 'Nats-Msg-Size')) || 0;
  return headers.reduce((sum, [name, value]) => sum + name.length + value.length, body);
}
