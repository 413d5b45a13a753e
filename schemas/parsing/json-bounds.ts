// Deep JSON overflows the stack of whatever walks it, and each value takes far more memory once it is read and checked.
import { TorporError } from '../errors.js';
import { LIMITS } from '../limits.js';

const [QUOTE, BACKSLASH, COMMA] = [0x22, 0x5c, 0x2c];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const SPACE = 0x20;

export const TOO_DEEP = `is nested deeper than the limit of ${LIMITS.depth} levels, so flatten it`;
export const tooManyValues = (most: number): string =>
  `has more values than the limit of ${most}, so make it smaller`;

/** Throws `too_large`. Call it before the JSON is parsed. */
export function assertBounded(json: Uint8Array, what: string, mostValues: number = LIMITS.values): void {
  const excess = excessOf(json, mostValues);
  if (excess !== undefined) throw new TorporError('too_large', `The ${what} ${excess}.`);
}

/** Says which limit the JSON is over, if any. It builds no value, and leaves the syntax to the parser. */
export function excessOf(json: Uint8Array, mostValues: number = LIMITS.values): string | undefined {
  let [depth, values, isFirstItem] = [0, 1, false];
  for (let at = 0; at < json.length; at++) {
    const byte = json[at] ?? 0;
    if (byte <= SPACE) continue;
    const closes = byte === CLOSE_ARRAY || byte === CLOSE_OBJECT;
    if ((byte === COMMA || (isFirstItem && !closes)) && ++values > mostValues)
      return tooManyValues(mostValues);
    isFirstItem = byte === OPEN_ARRAY || byte === OPEN_OBJECT;
    if (isFirstItem && ++depth > LIMITS.depth) return TOO_DEEP;
    if (closes) depth--;
    if (byte === QUOTE)
      for (at++; at < json.length && json[at] !== QUOTE; at++) if (json[at] === BACKSLASH) at++;
  }
  return undefined;
}

/** For a value that a program passed. Gives its JSON, or why it has none. */
export function tryEncode(value: unknown): Buffer | string {
  try {
    return Buffer.from(JSON.stringify(value));
  } catch (error) {
    if (error instanceof RangeError) return TOO_DEEP;
    return 'cannot be written as JSON, so remove any cycle, BigInt or function';
  }
}
