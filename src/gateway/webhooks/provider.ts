// The interface for one kind of webhook sender, such as GitHub, and the helpers that its implementations share.
import { TorporError } from '../../../schemas/errors.js';
import { digestOf } from '../signing.js';
import { Payload } from './payload.js';

const MAX_CLOCK_SKEW_S = 300;

export interface WebhookRequest {
  header(name: string): string | undefined;
  /** In lower case. */
  headerNames: string[];
  query: URLSearchParams;
}

export interface WebhookEvent {
  /** The id is the same in each retry, and is derived only from what the sender signed. */
  id: string;
  /** An id that the sender gives but does not sign. The agent sees it in place of `id`. */
  shownId?: string | undefined;
  /** The id by which people know the event, if that is neither of those. */
  providerId?: string | undefined;
  type: string;
  payload: Payload;
  traceparent?: string | undefined;
}

/** A request holds events, or is a handshake, which is answered with `answer` and reaches no VM. */
export type ParsedRequest = WebhookEvent[] | { answer: string; isUnsigned?: boolean };

export interface Provider {
  /** Throws if the headers alone rule the request out. Returns the check that the body must pass before it is parsed. */
  authenticate(request: WebhookRequest, secrets: string[]): (body: Buffer) => boolean;
  read(request: WebhookRequest, body: Buffer): ParsedRequest;
  /** The id and type that the headers claim, for the log of a request whose body is not read. */
  identify?(request: WebhookRequest): { id?: string | undefined; type?: string | undefined };
  /**
   * The header that names the event, if the sender signs neither that nor a time. A captured body could come again at
   * any time and under any name, so the gateway records each body with the name that it first had.
   */
  unsignedEventHeader?: string;
  /** Slack shows the body of an answer to the user, so answers to Slack have no body. */
  wantsEmptyAnswer?: boolean;
}

export function requiredHeader(request: WebhookRequest, name: string): string {
  const value = request.header(name);
  if (value) return value;
  throw new TorporError(
    'unauthenticated',
    `The header ${name} is missing. Give the sender this webhook's secret.`,
  );
}

/** Returns the timestamp, and throws unless it is close to the gateway's clock. */
export function freshTimestamp(seconds = ''): string {
  const isRecent = Math.abs(Date.now() / 1000 - Number(seconds)) <= MAX_CLOCK_SKEW_S;
  if (/^\d{1,12}$/.test(seconds) && isRecent) return seconds;
  throw new TorporError(
    'unauthenticated',
    `The timestamp is not within ${MAX_CLOCK_SKEW_S} s of the gateway's clock. Check both clocks, and sign it anew.`,
  );
}

export function mediaTypeOf(request: WebhookRequest): string {
  return (request.header('content-type') ?? '').replace(/;.*/, '').trim().toLowerCase();
}

export function isForm(request: WebhookRequest): boolean {
  return mediaTypeOf(request) === 'application/x-www-form-urlencoded';
}

/** Reads JSON or a form. A form's payload is the JSON in its field `payload`, or else all of its fields. */
export function readPayload(request: WebhookRequest, body: Buffer): Payload {
  // `curl --data` labels every body as a form, even JSON.
  if (!isForm(request) || /^\uFEFF?\s*[{[]/.test(body.toString('utf8', 0, 64))) return Payload.parse(body);
  const form = new URLSearchParams(body.toString());
  const json = form.get('payload');
  return json === null ? Payload.of(Object.fromEntries(form)) : Payload.parse(Buffer.from(json));
}

/** The id by which the log of deliveries is searched. */
export function providerIdOf({ providerId, shownId, id }: WebhookEvent): string {
  return providerId ?? shownId ?? id;
}

/** The same for each delivery of one event to one webhook. Messages have their ids from it, so it must never change. */
export function eventKeyOf(hook: string, id: string): string {
  return digestOf(`${hook} ${id}`).slice(0, 32);
}
