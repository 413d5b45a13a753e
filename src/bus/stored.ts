// The shapes in which repositories hand stored things to their callers.
import type { Cause } from '../../schemas/records/cause.js';
import type { Position } from '../../schemas/records/position.js';
import { HEADER, type HeaderList, headerValue } from '../../schemas/values/headers.js';
import { isName, Traceparent } from '../../schemas/values/names.js';

export interface Content {
  headers: HeaderList;
  data: Uint8Array;
}

export interface Message extends Content {
  subject: string;
  position: Position;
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

/** Reads a request's id and trace. An invalid id is replaced like a missing one, so that the refusal has a subject. */
export function causeOf({ headers, position }: Message): Cause & { hasInvalidId: boolean } {
  const sentId = headerValue(headers, HEADER.id);
  const trace = headerValue(headers, HEADER.traceparent);
  const traceparent = trace === undefined ? undefined : Traceparent.safeParse(trace).data;
  const id = isName(sentId) ? sentId : `seq-${position.seq}`;
  return { id, position, traceparent, hasInvalidId: sentId !== undefined && sentId !== id };
}

export function encodeJson(value: unknown): Uint8Array {
  return Buffer.from(JSON.stringify(value));
}
