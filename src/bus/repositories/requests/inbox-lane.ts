import { isAfter, type Position, positionKey } from '../../../../schemas/records/position.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import type { Senders } from '../../senders/senders.js';
import type { Stream } from '../../storage/stream.js';
import type { Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';
import type { DeadLetters } from './dead-letters.js';
import type { MessageParts } from './parts.js';

export interface InboxLaneDeps {
  deadLetters: DeadLetters;
  parts: MessageParts;
  senders: Senders;
}

/** One VM's messages, which its owner reads in order without a consumer. */
export class InboxLane {
  /** Messages that are to be removed, and are waiting for older ones to go first. */
  readonly #unwanted = new Set<Message>();
  #head: Message | undefined;
  #fromSeq = 0;
  #mayHaveMore = true;
  #rewinds = 0;

  constructor(
    private readonly stream: Stream,
    private readonly deps: InboxLaneDeps,
    private readonly vm: string,
  ) {}

  /** Makes the next `peek` ask the bus, because a message may have arrived. */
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

  /** The first message that `isDue` accepts. The bus is asked only if the lane may have more than is known. */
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
      const stored = await this.stream.next(subjects.inbox(this.vm), this.#fromSeq);
      const next = stored && (await this.deps.senders.identify(stored));
      // A `rewind` during the read makes its result stale.
      if (rewinds === this.#rewinds) this.#head = next;
    }
  }

  /** Undefined if the message has been removed. */
  async at(position: Position): Promise<Message | undefined> {
    const stored = await this.stream.at(position);
    return stored && this.deps.senders.identify(stored);
  }

  /** Reads the message after this one, for the next `peek`. A failure is left for that `peek` to meet. */
  async readPast(done: Position): Promise<void> {
    await this.peek(({ position }) => isAfter(position, done)).catch(() => this.nudge());
  }

  /** Deletes a message, unless its dead letter is held. The newest waits until `trim` has deleted the older ones. */
  async remove(message: Message): Promise<void> {
    if (await this.deps.deadLetters.isHeld(this.vm, message.position)) return;
    this.#unwanted.add(message);
    await this.#removeUnwanted();
  }

  /** Deletes every message up to the cursor, with its parts. Those in `keep` stay, and so does the body of a held dead letter. */
  async trim(cursor: Position, keep: Position[] = []): Promise<void> {
    const { deps, vm } = this;
    const kept = new Set(keep.map(positionKey));
    let held: Set<string> | undefined;
    for await (const message of this.all()) {
      const { position, headers } = message;
      if (isAfter(position, cursor)) break;
      held ??= await deps.deadLetters.heldKeys(vm);
      if (held.has(positionKey(position)) || kept.has(positionKey(position))) continue;
      if (kept.size === 0) await this.stream.delete(position.seq);
      else if (await this.stream.deleteUnlessNewest(message)) continue;
      const isInParts = headerValue(headers, HEADER.parts) !== undefined;
      if (isInParts && !(await deps.deadLetters.isStored(vm, position)))
        await deps.parts.deleteNamedBy(vm, headers);
    }
    await this.#removeUnwanted();
  }

  /** The messages have no `sender`, as finding that takes time. `at` gives it. */
  all(): AsyncGenerator<Message> {
    return this.stream.each(subjects.inbox(this.vm));
  }

  async #removeUnwanted(): Promise<void> {
    for (const message of this.#unwanted) {
      const isThere = (await this.stream.at(message.position)) !== undefined;
      if (!isThere || !(await this.stream.deleteUnlessNewest(message))) this.#unwanted.delete(message);
    }
  }
}
