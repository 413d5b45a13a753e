// `torpor audit`: the SQLite copy of the events. src/audit is imported lazily, because it loads a native module.
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Command } from '@commander-js/extra-typings';
import { hasCode } from '../../../schemas/errors.js';
import type { Row } from '../../audit/query.js';
import { parseEventFilters } from '../../client/events.js';
import { busCommand, withEventFilters } from '../command.js';
import { dbFileOf, dbOption } from '../flags/audit-copy.js';
import { interruption } from '../interrupt.js';
import { formatCount, note, printable, printableJson, printResult, printTable } from '../output/print.js';
import { withClient } from '../with-client.js';
import { trailCommands } from './audit-trail.js';

/** On a terminal, columns are fitted to this many rows at a time. */
const TABLE_ROWS = 1000;
const TABLES_HELP = `
Tables:
  events       n, seq, id, time, type, name, uid, sequence, host, reason, generation, token, total_ms,
               cause, traceparent, authtype, authid, authclaimed, and as JSON: event, data
  generations  name, uid, generation, token, reason, host, wake_ms, started, ended, ended_by, awake_ms
  incidents    time, kind, name, message, event

Example:
  torpor audit sql 'SELECT name, count(*), avg(wake_ms) FROM generations GROUP BY name'`;

const sync = busCommand('sync')
  .description("copy the bus's new events; exits with 1 if some were lost or altered")
  .option('-f, --follow', 'go on copying new ones')
  .addOption(dbOption)
  .action(async (flags) => {
    const { sync } = await import('../../audit/sync.js');
    const onIncident = ({ message }: { message: string }): void => note(message);
    const synced = await withClient(flags, (client) =>
      sync(client, dbFileOf(flags), { follow: flags.follow, signal: interruption(), onIncident }),
    );
    const text = `Copied ${formatCount(synced.added, 'new event')} to ${printable(dbFileOf(flags))}.`;
    printResult(flags, { ok: synced.incidents === 0, ...synced }, text);
    if (synced.incidents > 0) process.exitCode = 1;
  });

const sql = new Command('sql')
  .description('run a query, which can only read')
  .argument('<query>', 'one SQLite statement')
  .argument('[values...]', 'one for each "?" in it')
  .option('--json', 'print one JSON object a row')
  .addHelpText('after', TABLES_HELP)
  .addOption(dbOption)
  .action(async (text, values, flags) => {
    const rows = (await import('../../audit/query.js')).query(dbFileOf(flags), text, values);
    if (flags.json) await printLines(rows, (row) => printableJson(JSON.stringify(toObject(row))));
    else if (process.stdout.isTTY) printAligned(rows);
    else await printLines(rows, (row) => textsOf(row).join('\t'));
  });

const exportCommand = withEventFilters(new Command('export'))
  .description('print the events as JSON Lines, each once, oldest first')
  .option('--json', 'print a failure as JSON too')
  .addOption(dbOption)
  .action(async (vm, flags) => {
    const filters = parseEventFilters({ ...flags, vm });
    const { CopyReader } = await import('../../audit/reader.js');
    const copy = new CopyReader(dbFileOf(flags));
    await printLines(copy.lines(filters), printableJson).finally(() => copy.close());
  });

const verify = new Command('verify')
  .description('report gaps, reused tokens and overlapping generations; exits with 1 if there is any')
  .option('--since <time>', 'report only what showed from this time on')
  .option('--json', 'print one JSON object a finding, and then the totals')
  .addOption(dbOption)
  .action(async (flags) => {
    const { verify } = await import('../../audit/verify.js');
    const findings = verify(dbFileOf(flags), parseEventFilters(flags).sinceMs);
    function* report(): Generator<string> {
      let count = 0;
      let next = findings.next();
      for (; !next.done; next = findings.next(), count++) {
        process.exitCode = 1;
        const { kind, name, message } = next.value;
        yield flags.json
          ? printableJson(JSON.stringify(next.value))
          : printable(`${kind}${name === null ? '' : ` in ${name}`}: ${message}`);
      }
      const { events, vms, until } = next.value;
      yield flags.json
        ? JSON.stringify({ ok: count === 0, findings: count, ...next.value })
        : `${count === 0 ? 'No fault' : formatCount(count, 'fault')} in ${formatCount(events, 'event')} of ${formatCount(vms, 'VM')}${until === null ? '' : `, up to ${until}`}.`;
    }
    await printLines(report(), String);
  });

export const auditCommands = [...trailCommands, sync, sql, exportCommand, verify];

/** Prints no faster than stdout is read, and stops when a reader such as `head` closes it. */
async function printLines<T>(items: Iterable<T>, toLine: (item: T) => string): Promise<void> {
  let failure: { error: unknown } | undefined;
  function* lines(): Generator<string> {
    // An error is kept for later, because the pipeline would destroy stdout before the error could be printed.
    try {
      for (const item of items) yield `${toLine(item)}\n`;
    } catch (error) {
      failure = { error };
    }
  }
  await pipeline(Readable.from(lines()), process.stdout, { end: false }).catch((error: unknown) => {
    failure ??= { error };
  });
  if (failure && !hasCode(failure.error, 'EPIPE')) throw failure.error;
}

function printAligned(rows: Iterable<Row>): void {
  const table: string[][] = [];
  let headings: string[] | undefined;
  for (const row of rows) {
    headings = row.columns;
    if (table.push(textsOf(row)) === TABLE_ROWS) printTable(headings, table.splice(0));
  }
  if (table.length > 0) printTable(headings, table);
}

function textsOf({ cells }: Row): string[] {
  return cells.map((cell) => printable(String(cell ?? '')));
}

function toObject({ columns, cells }: Row): object {
  return Object.fromEntries(columns.map((column, index) => [column, cells[index]]));
}
