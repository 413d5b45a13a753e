// The messages that failed. A letter describes the failure, and the message's body is stored beside it, because a
// message of the largest size has no room for more headers. While the stream of dead letters has no room, a letter is
// *held*: the message stays in the inbox's stream, and the letter waits in a stream of its own.
import { type ErrorBody, hasCode, TorporError } from '../../../../schemas/errors.js';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { DeadLetter } from '../../../../schemas/records/dead-letter.js';
import { type Position, positionKey, positionOf } from '../../../../schemas/records/position.js';
import { StreamBudget } from '../../storage/budget.js';
import type { Stream, Streams } from '../../storage/stream.js';
import { encodeJson, type Message } from '../../stored.js';
import { PREFIX, subjects } from '../../streams/subjects.js';

/** A letter counts for at least this much, which limits how many a VM has. */
const MIN_BYTES = 4096;
/** This is added to the sequences of held letters, so that they come last in a list. */
const HELD_SEQ = 2 ** 48;

/** Why a message gets an error instead of a reply. `uid` is null if no VM took the message. */
export interface Refusal {
  vm: string;
  uid: string | null;
  cause: Cause;
  error: ErrorBody;
  attempts: number;
}

/** `seq` is where a later list can go on from. */
type ListedLetter = { seq: number; key: string; letter: DeadLetter };

/** A letter and its body, held or stored, and the stream that each is in. Either may be missing. */
type Location = { letter?: Message; body?: Message; streams: { letter: Stream; body: Stream } };

export class DeadLetters {
  constructor(private readonly streams: Pick<Streams, 'dead' | 'held' | 'inbox'>) {}

  /**
   * Returns the letter's subject. A message that no VM took is held only while the inbox's stream is under half full,
   * and never if it was refused for lack of room there. If such a message cannot be kept, this returns null.
   */
  async keep(message: Message, { vm, uid, cause, error, attempts }: Refusal): Promise<string | null> {
    const { subject, headers } = message;
    const { position } = cause;
    const body = subjects.deadBody(vm, position);
    const letter: DeadLetter = { format: 1, vm, uid, id: cause.id, subject, headers, error, attempts, body };
    const isBehindOthers = await this.streams.held.next(subjects.heldLetters(vm));
    if (isBehindOthers || !(await this.#store(this.#newBudget(vm), letter, { ...message, position }))) {
      if (uid === null && (error.code === 'queue_full' || (await this.streams.inbox.isFullerThan(1 / 2)))) {
        await this.delete(vm, positionKey(position));
        return null;
      }
      await this.streams.held.append(subjects.heldLetter(vm, position), encodeJson(letter));
    }
    return this.subjectOf(vm, position);
  }

  /** Where users find the letter of the message at this position. Events carry it. */
  subjectOf(vm: string, position: Position): string {
    return subjects.deadLetter(vm, position);
  }

  /** The letters of one VM or of all. */
  async *each(vm: string | undefined, afterSeq = 0): AsyncGenerator<ListedLetter> {
    for await (const stored of this.streams.dead.each(subjects.deadLetters(vm), afterSeq + 1))
      yield { seq: stored.position.seq, key: keyOf(stored), letter: readLetter(stored) };
    for await (const held of this.streams.held.each(subjects.heldLetters(vm), afterSeq + 1 - HELD_SEQ))
      yield { seq: held.position.seq + HELD_SEQ, key: keyOf(held), letter: readLetter(held) };
  }

  async read(vm: string, key: string): Promise<DeadLetter & { data: Uint8Array }> {
    for await (const { letter, body } of this.#locate(vm, key))
      if (letter && body) return { ...readLetter(letter), data: body.data };
    throw new TorporError('not_found', `${vm} has no dead letter ${key}. List them with "torpor letter ls".`);
  }

  /** Removes the letter of a message that has a reply after all. The message itself stays in the inbox. */
  async withdraw(vm: string, position: Position): Promise<void> {
    for await (const { letter, body, streams } of this.#locate(vm, positionKey(position))) {
      if (body && streams.body !== this.streams.inbox) await streams.body.delete(body.position.seq);
      if (letter) await streams.letter.delete(letter.position.seq);
    }
  }

  async delete(vm: string, key: string): Promise<void> {
    for await (const { letter, body, streams } of this.#locate(vm, key)) {
      if (body) await streams.body.deleteUnlessNewest(body);
      if (letter) await streams.letter.delete(letter.position.seq);
    }
  }

  /** Whether the message has a letter in the stream of dead letters. A held letter does not count. */
  async isStored(vm: string, position: Position): Promise<boolean> {
    return (await this.streams.dead.last(subjects.deadLetter(vm, position))) !== undefined;
  }

  async isHeld(vm: string, position: Position): Promise<boolean> {
    return (await this.streams.held.last(subjects.heldLetter(vm, position))) !== undefined;
  }

  /** The `positionKey` of each of a VM's messages whose letter is held. */
  async heldKeys(vm: string): Promise<Set<string>> {
    return new Set(await this.streams.held.subjectsUnder(subjects.heldLetters(vm).slice(0, -1)));
  }

  /** The names that have held letters. One may be `UNREADABLE_NAME`. */
  async namesWithHeld(): Promise<Set<string>> {
    const held = await this.streams.held.subjectsUnder(PREFIX.held);
    return new Set(held.map((subject) => subject.split('.')[0] ?? ''));
  }

  /** Moves a VM's held letters to the stream of dead letters, oldest first, while there is room and `mayMove` agrees. */
  async moveHeld(vm: string, mayMove: (message: Position) => boolean): Promise<void> {
    const budget = this.#newBudget(vm);
    for await (const held of this.streams.held.each(subjects.heldLetters(vm))) {
      const position = positionOf(keyOf(held));
      if (!mayMove(position)) return;
      const message = await this.streams.inbox.at(position);
      if (message && !(await this.#store(budget, readLetter(held), message))) return;
      if (message) await this.streams.inbox.deleteUnlessNewest(message);
      await this.streams.held.delete(held.position.seq);
    }
  }

  /** A text that changes whenever any letter is added or removed, or the streams get other limits. */
  async fingerprint(): Promise<string> {
    const infos = await Promise.all([this.streams.held.info(), this.streams.dead.info()]);
    return infos
      .map(({ config, state }) => [state.last_seq, state.messages, config.max_bytes, config.max_msgs])
      .join();
  }

  #newBudget(vm: string): StreamBudget {
    return new StreamBudget(this.streams.dead.bus, 'dead', subjects.deadLetters(vm));
  }

  /** False if the VM's budget or the stream has no room. A body that was stored stays, as another host may need it. */
  async #store(budget: StreamBudget, letter: DeadLetter, { data, position }: Message): Promise<boolean> {
    const encoded = encodeJson(letter);
    const bytes = Math.max(data.length + encoded.length, MIN_BYTES);
    if (!(await budget.hasRoom(bytes))) await budget.recount();
    if (!(await budget.hasRoom(bytes))) return false;
    try {
      await this.streams.dead.append(letter.body, data);
      const subject = this.subjectOf(letter.vm, position);
      await budget.charge(bytes, (tally) => this.streams.dead.append(subject, encoded, tally));
      return true;
    } catch (error) {
      if (!hasCode(error, 'queue_full')) throw error;
      return false;
    }
  }

  /** Looks among the held letters first, as a letter that moves is written to its new place before it leaves the old. */
  async *#locate(vm: string, key: string): AsyncGenerator<Location> {
    const position = positionOf(key);
    const { held, inbox, dead } = this.streams;
    const heldLetter = await held.last(subjects.heldLetter(vm, position));
    if (heldLetter)
      yield { letter: heldLetter, body: await inbox.at(position), streams: { letter: held, body: inbox } };
    const [letter, body] = await Promise.all([
      dead.last(subjects.deadLetter(vm, position)),
      dead.last(subjects.deadBody(vm, position)),
    ]);
    yield { letter, body, streams: { letter: dead, body: dead } };
  }
}

function readLetter({ data }: Message): DeadLetter {
  return parseStored(DeadLetter, data, 'dead letter');
}

function keyOf({ subject }: Message): string {
  return subject.slice(subject.lastIndexOf('.') + 1);
}
