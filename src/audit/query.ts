// Reads the audit copy, a row at a time.
import { z } from 'zod';
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';
import type { EventFilters } from '../client/events.js';
import { openToRead } from './format.js';

/** A value that JSON cannot hold exactly becomes text: a large integer in decimal, and a blob in hex. */
const Cell = z.union([
  z.null(),
  z.string(),
  z.number(),
  z.bigint().transform((big) => (Number.isSafeInteger(Number(big)) ? Number(big) : String(big))),
  z.instanceof(Buffer).transform((bytes) => bytes.toString('hex')),
  z.literal([Infinity, -Infinity]).transform(String),
]);
const Cells = z.array(Cell);

export interface Row {
  columns: string[];
  cells: z.infer<typeof Cells>;
}

/** Each `?` in the statement takes one of `values`. */
export function* query(file: string, sql: string, values: string[]): Generator<Row> {
  const database = openToRead(file);
  try {
    const statement = database.prepare(sql);
    if (!statement.readonly || !statement.reader)
      throw new TorporError('invalid_request', 'The copy can only be read. Give one SELECT statement.');
    const columns = statement.columns().map(({ name }) => name);
    statement.raw().safeIntegers();
    for (const row of statement.iterate(...values)) yield { columns, cells: Cells.parse(row) };
  } catch (cause) {
    if (!(cause instanceof RangeError || cause instanceof TypeError || hasCode(cause, 'SQLITE_ERROR')))
      throw cause;
    const message = `The query failed: ${messageOf(cause)}. "torpor audit sql --help" lists the tables.`;
    throw new TorporError('invalid_request', message, { cause });
  } finally {
    database.close();
  }
}

/** Yields each event once, as one line of JSON, in the order of the bus. */
export function* exportLines(
  file: string,
  { name, kind, sinceMs, untilMs }: EventFilters,
): Generator<string> {
  const conditions = Object.entries({
    'name = ?': name,
    'type GLOB ?': kind,
    'time >= ?': toIsoTime(sinceMs),
    'time <= ?': toIsoTime(untilMs),
  }).flatMap(([condition, value]) => (value === undefined ? [] : [{ condition, value }]));
  const where = ['1', ...conditions.map(({ condition }) => condition)].join(' AND ');
  const values = conditions.map(({ value }) => value);
  for (const { cells } of query(file, `SELECT event FROM events WHERE ${where} ORDER BY n`, values))
    yield String(cells[0]);
}

/** The time is clamped to 1970, because a long enough `--since` reaches back before any valid date. */
function toIsoTime(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : new Date(Math.max(ms, 0)).toISOString();
}
