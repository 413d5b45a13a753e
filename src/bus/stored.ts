// The shapes in which repositories hand stored things to their callers.
import type { Cause, EventCause } from '../../schemas/records/cause.js';
import type { Position } from '../../schemas/records/position.js';
import { HEADER, type HeaderList, headerValue } from '../../schemas/values/headers.js';
import { isName, Traceparent } from '../../schemas/values/names.js';
import { type Sender, senderToText, UNKNOWN } from '../../schemas/values/sender.js';

export interface Content {
  headers: HeaderList;
  data: Uint8Array;
}

export interface Attribution {
  sender: Sender;
  /** A host or a gateway signed the request, so the headers that only those may set are to be obeyed. */
  isProxied: boolean;
}

/** A request has its attribution once `bus.senders` has identified it. */
export interface Message extends Content, Partial<Attribution> {
  subject: string;
  position: Position;
  /** For a message that comes back after it was set aside: where it was stored. `position` is then that of its return. */
  firstPosition?: Position;
}

/** A record, and the revision that a compare-and-set must name to replace it. */
export interface Revised<T> {
  value: T;
  revision: number;
}

/** One record of a table, with the table's `get` and `put`. */
export interface SingleRecord<T> {
  get(): Promise<Revised<T> | undefined>;
  put(value: T, revision: number): Promise<number | undefined>;
}

/** Reads a request's id, trace and sender. An invalid id is replaced like a missing one, so that the refusal has a subject. */
export function causeOf(message: Message): Cause & { hasInvalidId: boolean } {
  const { headers, sender, firstPosition: position = message.position } = message;
  const sentId = headerValue(headers, HEADER.id);
  const trace = headerValue(headers, HEADER.traceparent);
  const traceparent = trace === undefined ? undefined : Traceparent.safeParse(trace).data;
  const id = isName(sentId) ? sentId : `seq-${position.seq}`;
  return { id, position, traceparent, sender, hasInvalidId: sentId !== undefined && sentId !== id };
}

/** The reverse of `causeOf`, for a request that a host sends in someone's name. */
export function headersFor({ id, traceparent, sender = UNKNOWN }: EventCause): HeaderList {
  const trace: HeaderList = traceparent === undefined ? [] : [[HEADER.traceparent, traceparent]];
  return [[HEADER.id, id], [HEADER.sender, senderToText(sender)], ...trace];
}

export function encodeJson(value: unknown): Uint8Array {
  return Buffer.from(JSON.stringify(value));
}
