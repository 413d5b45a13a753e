import { randomBytes } from 'node:crypto';
import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { HEADER, type HeaderList, headerValue } from '../../../../schemas/values/headers.js';
import { isName } from '../../../../schemas/values/names.js';
import type { Stream } from '../../storage/stream.js';
import { Queue } from '../../storage/queue.js';
import { submitPart } from '../../storage/submit.js';
import type { Content } from '../../stored.js';
import { PREFIX, subjects } from '../../streams/subjects.js';
import type { DeadLetters } from './dead-letters.js';

const MAX_PARTS = LIMITS.largeMessageBytes / LIMITS.partBytes;
/** A part that no message names after this long is removed. */
const ORPHAN_MS = 300_000;
/** A sender gives up after this long, well before its first part could be removed. */
const SENDING_MS = 120_000;

/** What the header of a message in parts says. */
interface PartsHeader {
  key: string;
  count: number;
}

/** The bodies that are too large for one NATS message. The parts are stored first, and then a message names them. */
export class MessageParts extends Queue {
  constructor(
    stream: Stream,
    private readonly inbox: Stream,
    private readonly deadLetters: DeadLetters,
  ) {
    super(stream, PREFIX.part);
  }

  /** Stores a body in parts, and returns the header that names them. */
  async store(vm: string, data: Uint8Array, signal?: AbortSignal): Promise<HeaderList[number]> {
    if (data.length > LIMITS.largeMessageBytes)
      throw new TorporError(
        'too_large',
        `The body has ${data.length} bytes, and the limit is ${LIMITS.largeMessageBytes}. Write it to a file in the VM, and send its path.`,
      );
    const key = randomBytes(12).toString('hex');
    const count = Math.ceil(data.length / LIMITS.partBytes);
    const startMs = Date.now();
    for (let index = 0; index < count; index++) {
      const part = data.subarray(index * LIMITS.partBytes, (index + 1) * LIMITS.partBytes);
      await submitPart(this.stream.bus, subjects.part(vm, key, index), part, signal);
      if (Date.now() - startMs > SENDING_MS)
        throw new TorporError(
          'bus_unavailable',
          'The bus took too long over the parts of a large message. Send it again.',
        );
    }
    return [HEADER.parts, `${key} ${count}`];
  }

  async read(vm: string, { key }: PartsHeader, index: number): Promise<Uint8Array> {
    const part = await this.stream.last(subjects.part(vm, key, index));
    if (part && part.data.length <= LIMITS.partBytes) return part.data;
    const title = `Part ${index} of the message`;
    if (part)
      throw new TorporError('too_large', `${title} is over ${LIMITS.partBytes} bytes. Cut it smaller.`);
    const remedy = 'Store each part before the message, and send it again.';
    throw new TorporError('not_found', `${title} is missing. ${remedy}`);
  }

  /** Deletes the parts that these headers name. Their message must have left the inbox, and have no dead letter. */
  async deleteNamedBy(vm: string, headers: HeaderList): Promise<void> {
    const key = keyOf(headers);
    if (isName(key)) await this.stream.deleteAll(subjects.parts(vm, key));
  }

  /** Removes the parts that no message in an inbox and no dead letter names. */
  async sweep(signal: AbortSignal, nowMs = Date.now()): Promise<void> {
    const keysByVm = new Map<string, Set<string>>();
    // Each suffix is "<vm>.<key>.<index>".
    for (const suffix of await this.names()) {
      signal.throwIfAborted();
      const [vm = '', key = ''] = suffix.split('.');
      const keys = keysByVm.get(vm) ?? (isName(vm) ? await this.#keysInUse(vm) : new Set<string>());
      keysByVm.set(vm, keys);
      if (keys.has(key)) continue;
      const part = await this.stream.last(PREFIX.part + suffix);
      if (part && nowMs - part.position.timeUs / 1000 > ORPHAN_MS) await this.delete(part.position.seq);
    }
  }

  /**
   * The keys that a VM's messages and dead letters name. A message can move between the inbox and the letters
   * meanwhile. It is written to its new place before it leaves the old, so the inbox is read both first and last.
   */
  async #keysInUse(vm: string): Promise<Set<string>> {
    const keys = new Set<string>();
    let seq = 0;
    const readInbox = async (): Promise<void> => {
      for await (const { headers, position } of this.inbox.each(subjects.inbox(vm), seq)) {
        keys.add(keyOf(headers));
        seq = position.seq + 1;
      }
    };
    await readInbox();
    for await (const { letter } of this.deadLetters.each(vm)) keys.add(keyOf(letter.headers));
    // A letter that was held for lack of room can move to the dead letters' stream during the first pass.
    for await (const { letter } of this.deadLetters.each(vm)) keys.add(keyOf(letter.headers));
    await readInbox();
    return keys;
  }
}

/** Undefined for a message that is not in parts. Throws `invalid_request` if the header is malformed. */
export function partsOf(headers: HeaderList): PartsHeader | undefined {
  const value = headerValue(headers, HEADER.parts);
  if (value === undefined) return undefined;
  const [key, count] = value.trim().split(/ +/);
  if (isName(key) && /^[1-9]\d*$/.test(count ?? '') && Number(count) <= MAX_PARTS)
    return { key, count: Number(count) };
  const message = `Write the header ${HEADER.parts} as "<key> <count>", with at most ${MAX_PARTS} parts.`;
  throw new TorporError('invalid_request', message);
}

/** The size of a message's body. For a message in parts, this is an upper bound. */
export function sizeOf({ headers, data }: Content): number {
  return data.length + (partsOf(headers)?.count ?? 0) * LIMITS.partBytes;
}

function keyOf(headers: HeaderList): string {
  return headerValue(headers, HEADER.parts)?.trim().split(' ')[0] ?? '';
}
