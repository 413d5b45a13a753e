import { TorporError } from '../../../schemas/errors.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { DeadLetter } from '../../../schemas/records/dead-letter.js';
import { HEADER } from '../../../schemas/values/headers.js';
import { LetterKey } from '../../../schemas/values/names.js';
import type { Bus } from '../../bus/bus.js';
import { partsOf } from '../../bus/repositories/requests/parts.js';

/** The message that a dead letter holds, and why it was not delivered. */
export type LetterContent = Pick<DeadLetter, 'id' | 'headers' | 'error' | 'attempts'> & { data: Uint8Array };

/** Reads a dead letter, and joins its parts if the message was sent in parts. */
export async function readLetter(bus: Bus, vm: string, key: string): Promise<LetterContent> {
  const letter = await bus.deadLetters.read(vm, parse(LetterKey, key, 'letter'));
  const { id, error, attempts, data } = letter;
  // A route's options can hold the values of variables, which the right to read a letter does not cover.
  const headers = letter.headers.filter(([name]) => name.toLowerCase() !== HEADER.options.toLowerCase());
  const pieces: Uint8Array[] = [];
  try {
    const parts = partsOf(headers);
    if (!parts) return { id, headers, error, attempts, data };
    for (let index = 0; index < parts.count; index++) pieces.push(await bus.parts.read(vm, parts, index));
  } catch (cause) {
    // A missing or bad part is why the message was dead-lettered, and its letter must still be readable.
    if (!(cause instanceof TorporError) || cause.retryable || cause.code === 'forbidden') throw cause;
  }
  return { id, headers, error, attempts, data: Buffer.concat(pieces) };
}
