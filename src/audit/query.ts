// Runs a user's query on the audit copy, a row at a time.
import { z } from 'zod';
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';
import { openToQuery } from './format.js';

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
  const database = openToQuery(file);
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
