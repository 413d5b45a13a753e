import { type ErrorBody, TorporError } from '../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../schemas/headers.js';
import { parseStored } from '../../schemas/parse.js';
import { positionOf } from '../../schemas/position.js';
import { type Cause, DeadLetter } from '../../schemas/records.js';
import { type Bus, isJetStreamError } from './bus.js';
import { deleteMessage, encodeJson, lastMessage, type Message } from './messages.js';
import { Outcome } from './outcomes.js';
import { STREAM } from './streams.js';
import { subjects } from './subjects.js';

interface Refusal {
  vm: string;
  uid: string | null;
  cause: Cause;
  error: ErrorBody;
  attempts: number;
}

/**
 * Gives the letter's subject, or null if the stream is full. The bytes are kept apart from the letter,
 * because a message of the largest size has no room for more headers.
 */
export async function keepDeadLetter(
  bus: Bus,
  message: Message,
  { vm, uid, cause, error, attempts }: Refusal,
): Promise<string | null> {
  const [subject, body] = [
    subjects.deadLetter(vm, message.position),
    subjects.deadBody(vm, message.position),
  ];
  const letter: DeadLetter = {
    format: 1,
    vm,
    uid,
    id: cause.id,
    subject: message.subject,
    headers: message.headers,
    error,
    attempts,
    body,
  };
  return bus.call(async () => {
    try {
      await bus.js.publish(body, message.data);
      await bus.js.publish(subject, encodeJson(letter));
      return subject;
    } catch (error) {
      // Nothing frees room there by itself, so a wait would block the VM, and its delete, for good.
      if (isJetStreamError(error, 'storeFailed')) return null;
      throw error;
    }
  });
}

export async function readDeadLetter(
  bus: Bus,
  vm: string,
  key: string,
): Promise<DeadLetter & { data: Uint8Array }> {
  const [letter, body] = await lookUp(bus, vm, key);
  if (!letter || !body)
    throw new TorporError('not_found', `${vm} has no dead letter ${key}. List them with "torpor letter ls".`);
  return { ...parseStored(DeadLetter, letter.data, 'dead letter'), data: body.data };
}

export async function deleteDeadLetter(bus: Bus, vm: string, key: string): Promise<void> {
  for (const message of await lookUp(bus, vm, key))
    if (message) await deleteMessage(bus, STREAM.dead, message.position.seq);
}

function lookUp(bus: Bus, vm: string, key: string): Promise<(Message | undefined)[]> {
  const both = [subjects.deadLetter(vm, positionOf(key)), subjects.deadBody(vm, positionOf(key))];
  return Promise.all(both.map((subject) => lastMessage(bus, STREAM.dead, subject)));
}

export function replyWithError(
  bus: Bus,
  { vm, cause, error, attempts }: Refusal,
  headers: HeaderList = [],
): Promise<void> {
  return new Outcome(bus, 'reply', vm, cause).settle(encodeJson(error), [
    [HEADER.error, error.code],
    [HEADER.contentType, 'application/json'],
    [HEADER.attempt, String(attempts)],
    ...headers,
  ]);
}
