import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { LIMITS } from '../../../schemas/limits.js';
import { decodeJson } from '../../../schemas/parsing/parse.js';

/** Matches a JSON string. The usual pattern, with a group for each escape, overflows the stack on millions of escapes. */
const STRING = /".*?(?<!\\)(?:\\\\)*"/.source;
const STRING_OR_NUMBER = new RegExp(`${STRING}|-?\\d[\\d.eE+-]*`, 'gs');
const STRING_OR_BRACE = new RegExp(`${STRING}|[{}]`, 'gs');

/** An event's JSON, parsed for routing. The original bytes are kept, because the agent gets those. */
export class Payload {
  #value: unknown;
  #hasQuotedLongIntegers = false;

  private constructor(
    readonly bytes: Buffer,
    value: unknown,
  ) {
    this.#value = value;
  }

  static parse(body: Buffer): Payload {
    assertBounded(body, 'body', LIMITS.webhookValues);
    const hasByteOrderMark = body[0] === 0xef && body[1] === 0xbb && body[2] === 0xbf;
    return new Payload(body.subarray(hasByteOrderMark ? 3 : 0), decodeJson(body, 'body'));
  }

  static of(value: unknown): Payload {
    return new Payload(Buffer.from(JSON.stringify(value)), value);
  }

  /** Looks up a path such as "sender.id", or "" for the whole. A huge integer is returned as text, as rounding could merge two ids. */
  at(path: string): unknown {
    let found = this.#value;
    for (const step of path === '' ? [] : path.split('.'))
      found =
        found instanceof Object && Object.hasOwn(found, step)
          ? (found as Record<string, unknown>)[step]
          : undefined;
    if (this.#hasQuotedLongIntegers || !Number.isInteger(found) || Number.isSafeInteger(found)) return found;
    this.#hasQuotedLongIntegers = true;
    const quoteIfLong = (token: string): string => (/^-?\d{16,}$/.test(token) ? `"${token}"` : token);
    this.#value = JSON.parse(this.bytes.toString().replace(STRING_OR_NUMBER, quoteIfLong));
    return this.at(path);
  }

  /** Returns undefined unless the value at `path` is text, a number or a boolean. */
  text(path: string): string | undefined {
    const found = this.at(path);
    return ['string', 'number', 'boolean'].includes(typeof found) ? String(found) : undefined;
  }

  /** Splits an array of objects into payloads that each keep their own bytes. */
  items(): Payload[] {
    const items: Payload[] = [];
    let depth = 0;
    let start = 0;
    for (const { 0: token, index } of this.bytes.toString('latin1').matchAll(STRING_OR_BRACE)) {
      if (token === '{' && depth++ === 0) start = index;
      if (token === '}' && --depth === 0) items.push(Payload.parse(this.bytes.subarray(start, index + 1)));
    }
    return items;
  }
}
