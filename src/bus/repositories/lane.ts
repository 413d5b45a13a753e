// OLD-API
import { HEADER, headerValue } from '../../../schemas/values/headers.js';
import { isAfter, type Position, positionKey } from '../../../schemas/records/position.js';
import type { Bus } from '../bus.js';
import { heldKeys, isHeld } from './dead-letters.js';
import {
  deleteMessage,
  deleteUnlessNewest,
  eachMessage,
  lastMessage,
  type Message,
  messageAt,
  nextMessage,
} from '../storage/messages.js';
import { deleteParts } from './parts.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';

/** One VM's messages, read in order without a consumer. */
export class Lane {
  readonly #subject: string;
  /** Messages that are to be removed, and are waiting for older ones to go first. */
  readonly #unwanted = new Set<Message>();
  #head: Message | undefined;
  #fromSeq = 0;
  #mayHaveMore = true;
  #rewinds = 0;

  constructor(
    private readonly bus: Bus,
    private readonly vm: string,
  ) {
    this.#subject = subjects.inbox(vm);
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
      const next = await nextMessage(this.bus, STREAM.inbox, this.#subject, this.#fromSeq);
      if (rewinds === this.#rewinds) this.#head = next;
    }
  }

  /** The newest message waits until `trim` has deleted the older ones. A message whose dead letter is held stays. */
  async remove(message: Message): Promise<void> {
    if (await isHeld(this.bus, this.vm, message.position)) return;
    this.#unwanted.add(message);
    await this.#removeUnwanted();
  }

  /** Deletes every message up to the cursor, with its parts, except held ones, which are found by sequence. */
  async trim(cursor: Position): Promise<void> {
    const bus = this.bus;
    let held: Set<string> | undefined;
    for await (const { position, headers } of this.all()) {
      if (isAfter(position, cursor)) break;
      held ??= await heldKeys(bus, this.vm);
      if (held.has(positionKey(position))) continue;
      await deleteMessage(bus, STREAM.inbox, position.seq);
      const isInParts = headerValue(headers, HEADER.parts) !== undefined;
      if (isInParts && !(await lastMessage(bus, STREAM.dead, subjects.deadLetter(this.vm, position))))
        await deleteParts(bus, this.vm, headers);
    }
    await this.#removeUnwanted();
  }

  all(): AsyncGenerator<Message> {
    return eachMessage(this.bus, STREAM.inbox, this.#subject);
  }

  async #removeUnwanted(): Promise<void> {
    for (const message of this.#unwanted) {
      const isThere = (await messageAt(this.bus, STREAM.inbox, message.position)) !== undefined;
      if (!isThere || !(await deleteUnlessNewest(this.bus, STREAM.inbox, message)))
        this.#unwanted.delete(message);
    }
  }
}
