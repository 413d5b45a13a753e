// OLD-API
// What agents say unasked. A message is removed only once every durable subscriber has acknowledged it.
import { BUDGETS, MESSAGE_OVERHEAD_BYTES } from '../../../schemas/budgets.js';
import { TorporError } from '../../../schemas/errors.js';
import type { HeaderList } from '../../../schemas/values/headers.js';
import { LIMITS, MIB } from '../../../schemas/limits.js';
import type { Bus } from '../bus.js';
import { append, deleteMessage, eachMessage, type Message } from '../storage/messages.js';
import { Share } from '../storage/share.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';
import { UnreadMessages } from '../storage/unread.js';

/** When the stream is full, this much more than one message needs is freed, from among this many of its oldest. */
const [SPARE_BYTES, MOST_LOOKED_AT] = [64 * 1024, 1000];

export class Outbox {
  readonly #share: Share;

  constructor(
    private readonly bus: Bus,
    private readonly vm: string,
  ) {
    this.#share = new Share(bus, 'outbox', subjects.outbox(vm));
  }

  /** Throws `queue_full` if there is no room without a loss. */
  async publish(data: Uint8Array, headers: HeaderList, id: string): Promise<void> {
    const bus = this.bus;
    if (!(await this.#share.makeRoom(data.length)))
      throw new TorporError(
        'queue_full',
        `The outbox has ${BUDGETS.outbox / MIB} MiB that a durable subscriber has yet to read. Publish this later, or start that subscriber.`,
      );
    // Subscribers hear a publish that the stream refuses, so room is made first.
    const { config, state } = await bus.call(() => bus.jsm.streams.info(STREAM.outbox));
    const wantedBytes = data.length + SPARE_BYTES;
    if (config.max_bytes > 0 && state.bytes + wantedBytes > config.max_bytes) {
      let [freedBytes, lookedAt] = [0, 0];
      await removeRead(
        bus,
        () => freedBytes < 2 * wantedBytes && lookedAt++ < MOST_LOOKED_AT,
        (removed) => {
          freedBytes += removed.data.length + MESSAGE_OVERHEAD_BYTES;
        },
      );
    }
    await this.#share.charge(data.length, (tally) =>
      append(bus, subjects.outbox(this.vm), data, [...headers, ...tally], id),
    );
  }
}

export function expireOutbox(bus: Bus, signal: AbortSignal, nowMs = Date.now()): Promise<void> {
  const untilMs = nowMs - LIMITS.outcomeDays * 86_400_000;
  return removeRead(bus, ({ position }) => !signal.aborted && position.timeUs / 1000 < untilMs);
}

/** From the oldest of any VM, for as long as `goesOn` agrees. */
async function removeRead(
  bus: Bus,
  goesOn: (next: Message) => boolean,
  onRemoved?: (message: Message) => void,
): Promise<void> {
  const unread = new UnreadMessages(bus, STREAM.outbox);
  for await (const message of eachMessage(bus, STREAM.outbox, subjects.outbox(undefined))) {
    if (!goesOn(message)) return;
    if (await unread.has(message)) continue;
    await deleteMessage(bus, STREAM.outbox, message.position.seq);
    onRemoved?.(message);
  }
}
