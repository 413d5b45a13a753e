import { z } from 'zod';
import { TorporError } from '../errors.js';
import { Duration, durationMs } from './duration.js';

/** A time without an offset is refused, as the reader and the writer may be in different zones. */
const Moment = z.union([
  z.date().transform((date) => date.getTime()),
  z.iso.datetime({ offset: true }).transform(Date.parse),
  // A precision of -1 is zod's code for a time with no seconds, such as 2026-03-01T12:00Z.
  z.iso.datetime({ offset: true, precision: -1 }).transform(Date.parse),
  z.iso.date().transform(Date.parse),
  Duration.transform((text) => Date.now() - durationMs(text)).pipe(z.number()),
]);

/** Reads a time as a user gives it: a `Date`, a time, a date, or a duration that says how long ago. */
export function momentMs(moment: Date | string | undefined, what: string): number | undefined {
  if (moment === undefined) return undefined;
  const parsed = Moment.safeParse(moment);
  if (parsed.success) return parsed.data;
  const remedy = 'use a time such as "2026-03-01T12:00:00Z", a date, or a duration such as "2h"';
  throw new TorporError('invalid_request', `Invalid "${what}": ${remedy}.`);
}
