import { isUtf8 } from 'node:buffer';
import type { z } from 'zod';
import { type ErrorCode, messageOf, TorporError } from '../errors.js';

const MAX_ISSUES = 5;

/** Validates a value, and throws an error that names each bad field. It quotes no value, as one may be secret. */
export function parse<T>(
  schema: z.ZodType<T>,
  value: unknown,
  what: string,
  code: ErrorCode = 'invalid_request',
): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const issues = parsed.error.issues.slice(0, MAX_ISSUES).map(describeIssue);
  throw new TorporError(code, `Invalid ${what}: ${issues.join('; ')}.`);
}

/** Reads UTF-8 JSON, with or without a byte order mark. */
export function decodeJson(bytes: Uint8Array, what: string, code: ErrorCode = 'invalid_request'): unknown {
  if (!isUtf8(bytes))
    throw new TorporError(code, `Invalid ${what}: it is not UTF-8. Encode the JSON as UTF-8.`);
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch (error) {
    // V8's own message quotes the text, so only the position is kept.
    const position = / at position \d+/.exec(messageOf(error))?.[0] ?? '';
    throw new TorporError(code, `Invalid ${what}: malformed JSON${position}. It must be one JSON object.`);
  }
}

/** Decodes a user's file, and drops its byte order mark. `what` names the file in the error. */
export function decodeText(bytes: Uint8Array, what: string): string {
  if (!isUtf8(bytes)) throw new TorporError('invalid_request', `${what} is not UTF-8. Save it as UTF-8.`);
  return new TextDecoder().decode(bytes);
}

export function parseJson<T>(schema: z.ZodType<T>, bytes: Uint8Array, what: string, code?: ErrorCode): T {
  return parse(schema, decodeJson(bytes, what, code), what, code);
}

/**
 * Reads something that Torpor stored. A later `format` throws `incompatible`. Fields that the schema
 * does not know are kept at every depth, so that writing the value back loses nothing. So the schema must not transform.
 */
export function parseStored<T>(
  schema: z.ZodType<T> & { shape: { format: z.ZodLiteral<number> } },
  bytes: Uint8Array,
  what: string,
  code: ErrorCode = 'internal',
): T {
  const value = decodeJson(bytes, what, code);
  const known = Math.max(...schema.shape.format.values);
  const found = value instanceof Object && 'format' in value ? value.format : undefined;
  if (typeof found === 'number' && found > known) {
    const message = `The ${what} has format ${found}; this release reads ${known}. Upgrade Torpor.`;
    throw new TorporError('incompatible', message);
  }
  parse(schema, value, what, code);
  return value as T;
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const place = issue.path.length > 0 ? `${quote(issue.path.map(String).join('.'))}: ` : '';
  if (issue.code === 'unrecognized_keys') {
    const keys = issue.keys.slice(0, MAX_ISSUES).map(quote);
    return `${place}unknown field ${keys.join(', ')} (remove it or check its spelling)`;
  }
  const reason = (issue.code === 'invalid_key' ? issue.issues[0]?.message : undefined) ?? issue.message;
  return (
    place + reason.replace(/^Invalid input: /, '').replace(/, received undefined$/, ', but it is missing')
  );
}

/** Shortens and escapes a user's text, for use in an error message. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}…` : text);
}
