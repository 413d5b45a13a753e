// OLD-API
// A message that failed. It is kept in the stream of dead letters, with its bytes apart from the letter, because a
// message of the largest size has no room for more headers. While there is no room there, the letter is *held*: the
// message stays in the inbox's stream, and the letter waits in a stream of its own.
import { type ErrorBody, hasCode, TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../schemas/values/headers.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { type Position, positionKey, positionOf } from '../../../schemas/records/position.js';
import { type Cause, DeadLetter } from '../../../schemas/records/vm.js';
import type { Bus } from '../bus.js';
import {
  append,
  deleteMessage,
  deleteUnlessNewest,
  eachMessage,
  encodeJson,
  lastMessage,
  type Message,
  messageAt,
  nextMessage,
} from '../storage/messages.js';
import { Outcome } from './outcomes.js';
import { Share } from '../storage/share.js';
import { isHalfFull, STREAM, subjectsUnder } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';

/** A letter counts for at least this much, which limits how many a VM has. */
const LEAST_BYTES = 4096;
/** In a list, held letters come last. This is added to their sequences. */
const HELD_SEQ = 2 ** 48;

export interface Refusal {
  vm: string;
  uid: string | null;
  cause: Cause;
  error: ErrorBody;
  attempts: number;
}

/**
 * Gives the letter's subject. A message that no VM took is held only while the inbox's stream is under half full, and
 * one that was refused for lack of room there is never held. If such a message cannot be kept, this gives null.
 */
export async function keepDeadLetter(
  bus: Bus,
  message: Message,
  { vm, uid, cause, error, attempts }: Refusal,
): Promise<string | null> {
  const { subject, headers, position } = message;
  const body = subjects.deadBody(vm, position);
  const letter: DeadLetter = { format: 1, vm, uid, id: cause.id, subject, headers, error, attempts, body };
  const isBehindOthers = await nextMessage(bus, STREAM.held, subjects.heldLetters(vm), 0);
  if (isBehindOthers || !(await file(bus, shareOf(bus, vm), letter, message))) {
    if (uid === null && (error.code === 'queue_full' || (await isHalfFull(bus, STREAM.inbox)))) {
      await deleteDeadLetter(bus, vm, positionKey(position));
      return null;
    }
    await append(bus, subjects.heldLetter(vm, position), encodeJson(letter), []);
  }
  return subjects.deadLetter(vm, position);
}

/** Moves a VM's held letters to the stream of dead letters, oldest first, while there is room and `mayMove` agrees. */
export async function fileHeldLetters(
  bus: Bus,
  vm: string,
  mayMove: (message: Position) => boolean,
): Promise<void> {
  const share = shareOf(bus, vm);
  for await (const held of eachMessage(bus, STREAM.held, subjects.heldLetters(vm))) {
    const position = positionOf(keyOf(held));
    if (!mayMove(position)) return;
    const message = await messageAt(bus, STREAM.inbox, position);
    if (message && !(await file(bus, share, readLetter(held), message))) return;
    if (message) await deleteUnlessNewest(bus, STREAM.inbox, message);
    await deleteMessage(bus, STREAM.held, held.position.seq);
  }
}

export async function isHeld(bus: Bus, vm: string, position: Position): Promise<boolean> {
  return (await lastMessage(bus, STREAM.held, subjects.heldLetter(vm, position))) !== undefined;
}

/** The positions of a VM's held letters, as keys. */
export async function heldKeys(bus: Bus, vm: string): Promise<Set<string>> {
  return new Set(await subjectsUnder(bus, STREAM.held, subjects.heldLetters(vm).slice(0, -1)));
}

/** Those of one VM, or of all. `seq` is where a later list can go on from. */
export async function* eachDeadLetter(
  bus: Bus,
  vm: string | undefined,
  afterSeq = 0,
): AsyncGenerator<{ seq: number; key: string; letter: DeadLetter }> {
  for await (const stored of eachMessage(bus, STREAM.dead, subjects.deadLetters(vm), afterSeq + 1))
    yield { seq: stored.position.seq, key: keyOf(stored), letter: readLetter(stored) };
  for await (const held of eachMessage(bus, STREAM.held, subjects.heldLetters(vm), afterSeq + 1 - HELD_SEQ))
    yield { seq: held.position.seq + HELD_SEQ, key: keyOf(held), letter: readLetter(held) };
}

export async function readDeadLetter(
  bus: Bus,
  vm: string,
  key: string,
): Promise<DeadLetter & { data: Uint8Array }> {
  for await (const { letter, body } of lookUp(bus, vm, key))
    if (letter && body) return { ...readLetter(letter), data: body.data };
  throw new TorporError('not_found', `${vm} has no dead letter ${key}. List them with "torpor letter ls".`);
}

/** Removes the letter of a message that has an answer after all. The message itself stays in the inbox. */
export async function withdrawDeadLetter(bus: Bus, vm: string, position: Position): Promise<void> {
  for await (const { letter, body, streams } of lookUp(bus, vm, positionKey(position))) {
    if (body && streams.body !== STREAM.inbox) await deleteMessage(bus, streams.body, body.position.seq);
    if (letter) await deleteMessage(bus, streams.letter, letter.position.seq);
  }
}

export async function deleteDeadLetter(bus: Bus, vm: string, key: string): Promise<void> {
  for await (const { letter, body, streams } of lookUp(bus, vm, key)) {
    if (body) await deleteUnlessNewest(bus, streams.body, body);
    if (letter) await deleteMessage(bus, streams.letter, letter.position.seq);
  }
}

export function replyWithError(
  bus: Bus,
  { vm, cause, error, attempts }: Refusal,
  headers: HeaderList = [],
  share?: Share,
): Promise<void> {
  const own: HeaderList = [
    [HEADER.error, error.code],
    [HEADER.contentType, 'application/json'],
    [HEADER.attempt, String(attempts)],
  ];
  return new Outcome(bus, 'reply', vm, cause).settle(encodeJson(error), [...own, ...headers], share);
}

function shareOf(bus: Bus, vm: string): Share {
  return new Share(bus, 'dead', subjects.deadLetters(vm));
}

/** False if the VM's budget or the stream has no room. The bytes may be stored even so, as another host may need them. */
async function file(
  bus: Bus,
  share: Share,
  letter: DeadLetter,
  { data, position }: Message,
): Promise<boolean> {
  const written = encodeJson(letter);
  const bytes = Math.max(data.length + written.length, LEAST_BYTES);
  if (!(await share.hasRoom(bytes))) await share.recount();
  if (!(await share.hasRoom(bytes))) return false;
  try {
    await append(bus, letter.body, data, []);
    await share.charge(bytes, (tally) =>
      append(bus, subjects.deadLetter(letter.vm, position), written, tally),
    );
    return true;
  } catch (error) {
    if (!hasCode(error, 'queue_full')) throw error;
    return false;
  }
}

interface Found {
  letter: Message | undefined;
  body: Message | undefined;
  streams: { letter: string; body: string };
}

/** The held one first, as a letter that is being moved is written to its new place before it leaves the old. */
async function* lookUp(bus: Bus, vm: string, key: string): AsyncGenerator<Found> {
  const position = positionOf(key);
  const held = await lastMessage(bus, STREAM.held, subjects.heldLetter(vm, position));
  if (held) {
    const streams = { letter: STREAM.held, body: STREAM.inbox };
    yield { letter: held, body: await messageAt(bus, STREAM.inbox, position), streams };
  }
  const [letter, body] = await Promise.all([
    lastMessage(bus, STREAM.dead, subjects.deadLetter(vm, position)),
    lastMessage(bus, STREAM.dead, subjects.deadBody(vm, position)),
  ]);
  yield { letter, body, streams: { letter: STREAM.dead, body: STREAM.dead } };
}

function readLetter({ data }: Message): DeadLetter {
  return parseStored(DeadLetter, data, 'dead letter');
}

function keyOf({ subject }: Message): string {
  return subject.slice(subject.lastIndexOf('.') + 1);
}
