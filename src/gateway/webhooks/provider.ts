// What each kind of sender must be checked for, and what its requests come to.
import { createHash } from 'node:crypto';
import { TorporError } from '../../../schemas/errors.js';
import { HttpError } from '../errors.js';
import { isSameSecret } from '../signing.js';
import { Payload } from './payload.js';

const TOLERANCE_S = 300;

export interface Incoming {
  header(name: string): string | undefined;
  /** All that it has, with their names in lower case. */
  headerNames: string[];
  query: URLSearchParams;
}

/** One event from outside. */
export interface Arrival {
  /** The same in each retry. It comes only from what the sender signed. */
  id: string;
  /** The id that the agent is told, if the sender gives one that it does not sign. */
  shownId?: string | undefined;
  type: string;
  payload: Payload;
  traceparent?: string | undefined;
}

/** A handshake is answered with this text, and reaches no VM. */
export type Reading = Arrival[] | { answer: string };

export interface Provider {
  /** Refuses what the headers alone rule out. Gives the check of the body, which nothing may parse before. */
  authenticate(request: Incoming, secrets: string[]): (body: Buffer) => boolean;
  read(request: Incoming, body: Buffer): Reading;
  /**
   * The header that names the event, if the sender signs neither that nor a time. A captured body could come again at
   * any time and under any name, so the gateway records each body with the name that it first had.
   */
  unsignedEventHeader?: string;
  /** Slack shows the body of an answer to the user, and wants it soon. */
  isSlack?: boolean;
}

export function required(request: Incoming, name: string): string {
  const value = request.header(name);
  if (value) return value;
  throw new TorporError(
    'unauthenticated',
    `The header ${name} is missing. Give the sender this webhook's secret.`,
  );
}

export function fresh(seconds: string | undefined): string {
  if (
    seconds !== undefined &&
    /^\d{1,12}$/.test(seconds) &&
    Math.abs(Date.now() / 1000 - Number(seconds)) <= TOLERANCE_S
  )
    return seconds;
  throw new TorporError(
    'unauthenticated',
    `The timestamp is not within ${TOLERANCE_S} s of the gateway's clock. Check both clocks, and sign it anew.`,
  );
}

export function anyMatch(given: string[], expected: string[]): boolean {
  return expected.some((one) => given.some((other) => isSameSecret(one, other)));
}

export function mediaTypeOf(request: Incoming): string {
  return (request.header('content-type') ?? '').replace(/;.*/, '').trim().toLowerCase();
}

export function isForm(request: Incoming): boolean {
  return mediaTypeOf(request) === 'application/x-www-form-urlencoded';
}

/** JSON, or a form: either its field `payload`, which is JSON, or its fields. */
export function readPayload(request: Incoming, body: Buffer): Payload {
  // `curl --data` calls anything a form.
  if (!isForm(request) || /^\uFEFF?\s*[{[]/.test(body.toString('utf8', 0, 64))) return Payload.parse(body);
  const form = new URLSearchParams(body.toString());
  const json = form.get('payload');
  return json === null ? Payload.of(Object.fromEntries(form)) : Payload.parse(Buffer.from(json));
}

export function digestOf(body: Buffer): string {
  return createHash('sha256').update(body).digest('hex');
}

export function unsupportedType(what: string): HttpError {
  return new HttpError(415, 'unsupported', what);
}
