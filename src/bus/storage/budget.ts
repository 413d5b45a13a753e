// One VM's byte budget in a stream. JetStream cannot count bytes by subject, so each message carries a running total
// in a header, and the bytes in use are the newest total less the oldest.
import { BUDGETS, MESSAGE_OVERHEAD_BYTES } from '../../../schemas/budgets.js';
import { type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import type { Connection } from '../connection/connection.js';
import type { Message } from '../stored.js';
import { STREAM } from '../streams/definitions.js';
import { Stream } from './stream.js';
import { UnreadMessages } from './unread.js';

const TALLY_HEADER = 'Torpor-Tally';

/** A message's `start` and `end` among all the bytes that the VM has ever stored here. Those below `floor` are gone. */
interface Tally {
  floor: number;
  start: number;
  end: number;
}

type Kind = Exclude<keyof typeof BUDGETS, 'inbox'>;

/** Users subscribe to these, so a message stays until every durable subscriber has acknowledged it. */
const SUBSCRIBED: Kind[] = ['replies', 'outbox'];

/** The total is cached between calls, so only the VM's owner may keep an instance. Others make one for each use. */
export class StreamBudget {
  readonly #stream: Stream;
  readonly #unread: UnreadMessages | undefined;
  #tally: Tally | undefined;

  constructor(
    bus: Connection,
    private readonly kind: Kind,
    private readonly filter: string,
  ) {
    this.#stream = new Stream(bus, STREAM[kind]);
    this.#unread = SUBSCRIBED.includes(kind) ? new UnreadMessages(this.#stream) : undefined;
  }

  /** Reads the total afresh from the newest message, and returns that message. */
  async newest(): Promise<Message | undefined> {
    const newest = await this.#stream.last(this.filter);
    this.#tally = tallyOf(newest);
    return newest;
  }

  /** Returns the cached total, and reads it from the bus the first time. */
  async load(): Promise<Tally> {
    return (this.#tally ??= tallyOf(await this.#stream.last(this.filter)));
  }

  /** Whether `bytes` more fit. Messages that were removed out of order still count, until `recount`. */
  async hasRoom(bytes: number): Promise<boolean> {
    const tally = await this.load();
    if (!this.#fits(tally, bytes)) await this.#oldest(tally);
    return this.#fits(tally, bytes);
  }

  /** Reads every message, so that the bytes of messages that were removed out of order stop counting. */
  async recount(): Promise<void> {
    const tally = await this.load();
    let used = 0;
    for await (const message of this.#stream.each(this.filter)) {
      const { start, end } = tallyOf(message);
      used += end - start;
    }
    tally.floor = tally.end - used;
  }

  /** Removes the oldest messages until `bytes` more fit. False if a durable subscriber has yet to read the oldest. */
  async deleteOldestToFit(bytes: number): Promise<boolean> {
    const tally = await this.load();
    while (!this.#fits(tally, bytes)) {
      const oldest = await this.#oldest(tally);
      if (!oldest || this.#fits(tally, bytes)) break;
      if (await this.#unread?.has(oldest)) return false;
      await this.#stream.delete(oldest.position.seq);
      tally.floor = Math.max(tally.floor, tallyOf(oldest).end);
    }
    return true;
  }

  /** Passes `write` the header that its message must carry, and adds `bytes` to the total unless `write` throws. */
  async charge<T>(bytes: number, write: (headers: HeaderList) => Promise<T>): Promise<T> {
    const tally = await this.load();
    const start = tally.end;
    const end = start + bytes + MESSAGE_OVERHEAD_BYTES;
    const written = await write([[TALLY_HEADER, [tally.floor, start, end].join(' ')]]);
    Object.assign(tally, { start, end });
    return written;
  }

  /** Stores a message, and first deletes the VM's oldest messages if it would not fit the budget. */
  async appendOverOldest(subject: string, data: Uint8Array, headers: HeaderList, id: string): Promise<void> {
    await this.deleteOldestToFit(data.length);
    await this.charge(data.length, (tally) => this.#stream.append(subject, data, [...headers, ...tally], id));
  }

  #fits({ floor, end }: Tally, bytes: number): boolean {
    return end - floor + bytes + MESSAGE_OVERHEAD_BYTES <= BUDGETS[this.kind];
  }

  /** Reads the VM's oldest message, and raises the floor to its start. */
  async #oldest(tally: Tally): Promise<Message | undefined> {
    const oldest = await this.#stream.next(this.filter);
    tally.floor = oldest ? Math.max(tally.floor, tallyOf(oldest).start) : tally.end;
    return oldest;
  }
}

/** A message without the header counts for nothing. */
function tallyOf(message: Message | undefined): Tally {
  const numbers = /^(\d+) (\d+) (\d+)$/.exec(headerValue(message?.headers ?? [], TALLY_HEADER) ?? '');
  const [floor = 0, start = 0, end = 0] = numbers?.slice(1).map(Number) ?? [];
  return { floor, start, end };
}
