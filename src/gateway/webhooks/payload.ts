import { assertBounded } from '../../../schemas/parsing/json-bounds.js';
import { LIMITS } from '../../../schemas/limits.js';
import { decodeJson } from '../../../schemas/parsing/parse.js';

/** The usual pattern, with a group for each escape, overflows the stack on millions of them. */
const STRING = /".*?(?<!\\)(?:\\\\)*"/.source;
const STRING_OR_NUMBER = new RegExp(`${STRING}|-?\\d[\\d.eE+-]*`, 'gs');
const STRING_OR_BRACE = new RegExp(`${STRING}|[{}]`, 'gs');

/** An event's JSON. The agent gets the sender's own bytes. */
export class Payload {
  #value: unknown;
  #isExact = false;

  private constructor(
    readonly bytes: Buffer,
    value: unknown,
  ) {
    this.#value = value;
  }

  static parse(body: Buffer): Payload {
    assertBounded(body, 'body', LIMITS.webhookValues);
    const hasMark = body[0] === 0xef && body[1] === 0xbb && body[2] === 0xbf;
    return new Payload(body.subarray(hasMark ? 3 : 0), decodeJson(body, 'body'));
  }

  static of(value: unknown): Payload {
    return new Payload(Buffer.from(JSON.stringify(value)), value);
  }

  /** An integer too large for a number comes as text. Rounded, two ids could become one. */
  at(path: string): unknown {
    let found = this.#value;
    for (const step of path === '' ? [] : path.split('.'))
      found =
        found instanceof Object && Object.hasOwn(found, step)
          ? (found as Record<string, unknown>)[step]
          : undefined;
    if (this.#isExact || !Number.isInteger(found) || Number.isSafeInteger(found)) return found;
    this.#isExact = true;
    this.#value = JSON.parse(
      this.bytes
        .toString()
        .replace(STRING_OR_NUMBER, (token) => (/^-?\d{16,}$/.test(token) ? `"${token}"` : token)),
    );
    return this.at(path);
  }

  /** Undefined unless it is text, a number, true or false. */
  text(path: string): string | undefined {
    const found = this.at(path);
    return typeof found === 'string' || typeof found === 'number' || typeof found === 'boolean'
      ? String(found)
      : undefined;
  }

  /** Of an array of objects, each with its own bytes. */
  items(): Payload[] {
    const items: Payload[] = [];
    let [depth, start] = [0, 0];
    for (const { 0: token, index } of this.bytes.toString('latin1').matchAll(STRING_OR_BRACE)) {
      if (token === '{' && depth++ === 0) start = index;
      if (token === '}' && --depth === 0) items.push(Payload.parse(this.bytes.subarray(start, index + 1)));
    }
    return items;
  }
}
