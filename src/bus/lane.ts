import { isAfter, type Position } from '../../schemas/position.js';
import type { Bus } from './bus.js';
import { deleteMessage, eachMessage, type Message, nextMessage } from './messages.js';

/** One VM's subject in a stream, read in order without a consumer. */
export class Lane {
  readonly #bus: Bus;
  readonly #stream: string;
  readonly #subject: string;
  #head: Message | undefined;
  #fromSeq = 0;
  #mayHaveMore = true;
  #rewinds = 0;

  constructor(bus: Bus, stream: string, subject: string) {
    this.#bus = bus;
    this.#stream = stream;
    this.#subject = subject;
  }

  /** Something may have arrived. */
  nudge(): void {
    this.#mayHaveMore = true;
  }

  /** Reads from the lane's start again: a cursor went back, or the bus may have lost its tail and reused sequences. */
  rewind(): void {
    this.#head = undefined;
    this.#fromSeq = 0;
    this.#mayHaveMore = true;
    this.#rewinds++;
  }

  /** The first message that `isDue` accepts. It asks the bus only if it has a reason to. */
  async peek(isDue: (message: Message) => boolean | Promise<boolean>): Promise<Message | undefined> {
    for (;;) {
      const head = this.#head;
      if (head) {
        if (await isDue(head)) return head;
        if (head === this.#head) this.#fromSeq = head.position.seq + 1;
        this.#head = undefined;
        this.#mayHaveMore = true;
      }
      if (!this.#mayHaveMore) return undefined;
      this.#mayHaveMore = false;
      const rewinds = this.#rewinds;
      const next = await nextMessage(this.#bus, this.#stream, this.#subject, this.#fromSeq);
      if (rewinds === this.#rewinds) this.#head = next;
    }
  }

  remove(message: Message): Promise<void> {
    return deleteMessage(this.#bus, this.#stream, message.position.seq);
  }

  /** Deletes every message up to the cursor. */
  async trim(cursor: Position): Promise<void> {
    for await (const message of this.all()) {
      if (isAfter(message.position, cursor)) return;
      await this.remove(message);
    }
  }

  all(): AsyncGenerator<Message> {
    return eachMessage(this.#bus, this.#stream, this.#subject);
  }
}
