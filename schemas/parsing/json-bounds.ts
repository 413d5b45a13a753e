// Limits the depth and size of JSON before it is parsed. Deep JSON overflows the stack, and parsed values take far more memory than their text.
import { TorporError } from '../errors.js';
import { LIMITS } from '../limits.js';

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const OPEN_ARRAY = 0x5b;
const CLOSE_ARRAY = 0x5d;
const OPEN_OBJECT = 0x7b;
const CLOSE_OBJECT = 0x7d;
const SPACE = 0x20;

export const TOO_DEEP = `is nested deeper than the limit of ${LIMITS.depth} levels, so flatten it`;
export const tooManyValues = (limit: number): string =>
  `has more values than the limit of ${limit}, so make it smaller`;

/** Throws `too_large`. Call it before the JSON is parsed. */
export function assertBounded(json: Uint8Array, what: string, maxValues: number = LIMITS.values): void {
  const excess = exceededLimit(json, maxValues);
  if (excess !== undefined) throw new TorporError('too_large', `The ${what} ${excess}.`);
}

/** Says which limit the JSON is over, if any. It builds no value, and leaves the syntax to the parser. */
export function exceededLimit(json: Uint8Array, maxValues: number = LIMITS.values): string | undefined {
  let depth = 0;
  let values = 1;
  let isFirstItem = false;
  for (let at = 0; at < json.length; at++) {
    const byte = json[at] ?? 0;
    if (byte <= SPACE) continue;
    const closes = byte === CLOSE_ARRAY || byte === CLOSE_OBJECT;
    if ((byte === COMMA || (isFirstItem && !closes)) && ++values > maxValues) return tooManyValues(maxValues);
    isFirstItem = byte === OPEN_ARRAY || byte === OPEN_OBJECT;
    if (isFirstItem && ++depth > LIMITS.depth) return TOO_DEEP;
    if (closes) depth--;
    if (byte === QUOTE)
      for (at++; at < json.length && json[at] !== QUOTE; at++) if (json[at] === BACKSLASH) at++;
  }
  return undefined;
}

/** Encodes a caller's value as JSON, or returns a string that says why it cannot be encoded. */
export function tryEncode(value: unknown): Buffer | string {
  try {
    return Buffer.from(JSON.stringify(value));
  } catch (error) {
    if (error instanceof RangeError) return TOO_DEEP;
    return 'cannot be written as JSON, so remove any cycle, BigInt or function';
  }
}
