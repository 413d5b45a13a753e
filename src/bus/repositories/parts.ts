// OLD-API
// A message that is too large for the bus. Its bytes are stored first, in parts, and its header names them.
import { randomBytes } from 'node:crypto';
import pLimit, { type LimitFunction } from 'p-limit';
import { SMALL_MESSAGE_BYTES } from '../../../schemas/budgets.js';
import { TorporError } from '../../../schemas/errors.js';
import { HEADER, type HeaderList, headerValue } from '../../../schemas/values/headers.js';
import { LIMITS } from '../../../schemas/limits.js';
import { isName } from '../../../schemas/values/names.js';
import { assertInboxHasRoom } from './backlog.js';
import type { Bus } from '../bus.js';
import { eachDeadLetter } from './dead-letters.js';
import { deleteMessage, eachMessage, lastMessage, type Message } from '../storage/messages.js';
import { STREAM, subjectsUnder } from '../streams/definitions.js';
import { PREFIX, subjects } from '../streams/subjects.js';
import { submit } from '../submit.js';

const MOST_PARTS = LIMITS.largeMessageBytes / LIMITS.partBytes;
/** Parts that no message names by then are removed. A sender allows itself far less. */
const UNNAMED_MS = 300_000;
const SENDING_MS = 120_000;

interface Parts {
  key: string;
  count: number;
}

/** A client sends so many large messages at once. More could all pass the check for room before any is counted. */
const LARGE_AT_ONCE = 8;
const largeTurns = new WeakMap<Bus, LimitFunction>();

/** Returns once the bus has stored all of it. */
export function submitMessage(
  bus: Bus,
  vm: string,
  data: Uint8Array,
  headers: HeaderList,
  signal?: AbortSignal,
): Promise<void> {
  if (data.length <= SMALL_MESSAGE_BYTES) return submit(bus, subjects.inbox(vm), data, headers, signal);
  const inTurn = largeTurns.get(bus) ?? pLimit(LARGE_AT_ONCE);
  largeTurns.set(bus, inTurn);
  return inTurn(async () => {
    await assertInboxHasRoom(bus, vm);
    await submitOverBudget(bus, vm, data, headers, signal);
  });
}

/** For a dead letter that is sent again, whose bytes may be what has used up the budget. */
export async function submitOverBudget(
  bus: Bus,
  vm: string,
  data: Uint8Array,
  headers: HeaderList,
  signal?: AbortSignal,
): Promise<void> {
  if (data.length <= LIMITS.messageBytes - 2 * LIMITS.messageHeaderBytes)
    return submit(bus, subjects.inbox(vm), data, headers, signal);
  if (data.length > LIMITS.largeMessageBytes)
    throw new TorporError(
      'too_large',
      `The body has ${data.length} bytes, and the limit is ${LIMITS.largeMessageBytes}. Write it to a file in the VM, and send its path.`,
    );
  const [key, count, startMs] = [
    randomBytes(12).toString('hex'),
    Math.ceil(data.length / LIMITS.partBytes),
    Date.now(),
  ];
  for (let index = 0; index < count; index++) {
    await submit(
      bus,
      subjects.part(vm, key, index),
      data.subarray(index * LIMITS.partBytes, (index + 1) * LIMITS.partBytes),
      [],
      signal,
    );
    if (Date.now() - startMs > SENDING_MS)
      throw new TorporError(
        'bus_unavailable',
        'The bus took too long over the parts of a large message. Send it again.',
      );
  }
  await submit(
    bus,
    subjects.inbox(vm),
    new Uint8Array(),
    [[HEADER.parts, `${key} ${count}`], ...headers],
    signal,
  );
}

export function partsOf(headers: HeaderList): Parts | undefined {
  const value = headerValue(headers, HEADER.parts);
  if (value === undefined) return undefined;
  const [key, count] = value.trim().split(/ +/);
  if (isName(key) && /^[1-9]\d*$/.test(count ?? '') && Number(count) <= MOST_PARTS)
    return { key, count: Number(count) };
  throw new TorporError(
    'invalid_request',
    `Write the header ${HEADER.parts} as "<key> <count>", with at most ${MOST_PARTS} parts.`,
  );
}

export async function readPart(bus: Bus, vm: string, { key }: Parts, index: number): Promise<Uint8Array> {
  const part = await lastMessage(bus, STREAM.parts, subjects.part(vm, key, index));
  if (!part)
    throw new TorporError(
      'not_found',
      `Part ${index} of the message is missing. Store each part before the message, and send it again.`,
    );
  if (part.data.length > LIMITS.partBytes)
    throw new TorporError(
      'too_large',
      `Part ${index} of the message is over ${LIMITS.partBytes} bytes. Cut it smaller.`,
    );
  return part.data;
}

/** At most this, for a message in parts. */
export function sizeOf({ headers, data }: Message): number {
  return data.length + (partsOf(headers)?.count ?? 0) * LIMITS.partBytes;
}

/** Of a message that has been answered and has left the inbox. */
export async function deleteParts(bus: Bus, vm: string, headers: HeaderList): Promise<void> {
  const key = keyOf(headers);
  if (!isName(key)) return;
  for await (const { position } of eachMessage(bus, STREAM.parts, subjects.parts(vm, key)))
    await deleteMessage(bus, STREAM.parts, position.seq);
}

function keyOf(headers: HeaderList): string {
  return headerValue(headers, HEADER.parts)?.trim().split(' ')[0] ?? '';
}

/** Removes the parts that no message in an inbox and no dead letter names. */
export async function sweepParts(bus: Bus, signal: AbortSignal, nowMs = Date.now()): Promise<void> {
  const named = new Map<string, Set<string>>();
  for (const subject of await subjectsUnder(bus, STREAM.parts, PREFIX.part)) {
    signal.throwIfAborted();
    const [vm = '', key = ''] = subject.split('.');
    const keys = named.get(vm) ?? (isName(vm) ? await keysNamedBy(bus, vm) : new Set<string>());
    named.set(vm, keys);
    const part = keys.has(key) ? undefined : await lastMessage(bus, STREAM.parts, PREFIX.part + subject);
    if (part && nowMs - part.position.timeUs / 1000 > UNNAMED_MS)
      await deleteMessage(bus, STREAM.parts, part.position.seq);
  }
}

/** A message is written to its new place before it leaves the old, so one that moves meanwhile is seen in one of them. */
async function keysNamedBy(bus: Bus, vm: string): Promise<Set<string>> {
  const keys = new Set<string>();
  const note = (headers: HeaderList): unknown => keys.add(keyOf(headers));
  let seq = 0;
  const readInbox = async (): Promise<void> => {
    for await (const { headers, position } of eachMessage(bus, STREAM.inbox, subjects.inbox(vm), seq)) {
      note(headers);
      seq = position.seq + 1;
    }
  };
  await readInbox();
  for await (const { letter } of eachDeadLetter(bus, vm)) note(letter.headers);
  // Again, for a letter that has moved from the held ones to the others meanwhile.
  for await (const { letter } of eachDeadLetter(bus, vm)) note(letter.headers);
  await readInbox();
  return keys;
}
