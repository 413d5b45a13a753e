import { BUDGETS, MESSAGE_OVERHEAD_BYTES } from '../../../../schemas/budgets.js';
import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS, MIB } from '../../../../schemas/limits.js';
import { HEADER, type HeaderList, headerValue } from '../../../../schemas/values/headers.js';
import { StreamBudget } from '../../storage/budget.js';
import type { Stream } from '../../storage/stream.js';
import { UnreadMessages } from '../../storage/unread.js';
import type { Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

/** The stream counts as full when it lacks this much room beyond the message that is to be stored. */
const SPARE_BYTES = 64 * 1024;
/** To free space, at most this many of the stream's oldest messages are looked at. */
const MAX_SEARCHED = 1000;

/** Throws `queue_full` if there is no room without losing a message. A repeat with the same `id` is stored once. */
export type OutboxWriter = (data: Uint8Array, headers: HeaderList, id: string) => Promise<void>;

/** The messages that agents publish unasked. One is removed only after every durable subscriber has acknowledged it. */
export class Outbox {
  constructor(private readonly stream: Stream) {}

  /** The VM's owner should keep one writer. A write may delete acknowledged messages, also those of other VMs. */
  writer(vm: string): OutboxWriter {
    const subject = subjects.outbox(vm);
    const budget = new StreamBudget(this.stream.bus, 'outbox', subject);
    return async (data, headers, id) => {
      if (!(await budget.deleteOldestToFit(data.length)))
        throw new TorporError(
          'queue_full',
          `The outbox has ${BUDGETS.outbox / MIB} MiB that a durable subscriber has yet to read. Publish this later, or start that subscriber.`,
        );
      // Subscribers hear even a publish that the stream refuses, so a full stream is first cleared of read messages.
      const wanted = data.length + SPARE_BYTES;
      let searched = 0;
      if (await this.stream.isFullerThan(1, wanted))
        await this.#removeRead((_next, freedBytes) => freedBytes < 2 * wanted && searched++ < MAX_SEARCHED);
      await budget.charge(data.length, (tally) =>
        this.stream.append(subject, data, [...headers, ...tally], id),
      );
    };
  }

  /** The id in the headers of the VM's newest message. */
  async lastId(vm: string): Promise<string | undefined> {
    const last = await this.stream.last(subjects.outbox(vm));
    return headerValue(last?.headers ?? [], HEADER.id);
  }

  /** Removes the messages that are past their retention time and have been read. */
  expire(signal: AbortSignal, nowMs = Date.now()): Promise<void> {
    const untilMs = nowMs - LIMITS.outcomeDays * 86_400_000;
    return this.#removeRead(({ position }) => !signal.aborted && position.timeUs / 1000 < untilMs);
  }

  /** Removes messages that every subscriber has read, from the oldest of any VM, while `shouldContinue` agrees. */
  async #removeRead(shouldContinue: (next: Message, freedBytes: number) => boolean): Promise<void> {
    const unread = new UnreadMessages(this.stream);
    let freedBytes = 0;
    for await (const message of this.stream.each(subjects.outbox(undefined))) {
      if (!shouldContinue(message, freedBytes)) return;
      if (await unread.has(message)) continue;
      await this.stream.delete(message.position.seq);
      freedBytes += message.data.length + MESSAGE_OVERHEAD_BYTES;
    }
  }
}
