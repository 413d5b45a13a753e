import { z } from 'zod';

/** A message's sequence in its stream, and its time in microseconds, which tells a message from a later one that reuses its sequence. */
export const Position = z.object({ seq: z.int().min(0), timeUs: z.number() });
export type Position = z.infer<typeof Position>;

export const START: Position = { seq: 0, timeUs: 0 };

/** Compares both sequence and time, as either can mislead alone: a bus that lost its tail reuses sequences, and a clock can be set back. */
export function isAfter(position: Position, cursor: Position): boolean {
  return position.seq > cursor.seq || position.timeUs > cursor.timeUs;
}

/** A cursor's time never goes back, or a message from before the clock was set back would seem new again. */
export function advance(cursor: Position, to: Position): Position {
  return { seq: to.seq, timeUs: Math.max(cursor.timeUs, to.timeUs) };
}

export function isSamePosition(a: Position, b: Position): boolean {
  return a.seq === b.seq && a.timeUs === b.timeUs;
}

/** The reverse of `positionKey`. */
export function positionOf(key: string): Position {
  const [seq = 0, timeUs = 0] = key.split('-').map(Number);
  return { seq, timeUs };
}

export function positionKey({ seq, timeUs }: Position): string {
  return `${seq}-${timeUs}`;
}

/** Where a request stands among its VM's commands and messages, as an inbox sequence. The 0.5 puts a command between two messages. */
export function orderOf(cause: { position: Position; afterSeq?: number | undefined }): number {
  return cause.afterSeq === undefined ? cause.position.seq : cause.afterSeq + 0.5;
}
