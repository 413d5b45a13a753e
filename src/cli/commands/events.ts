import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../arguments.js';
import { eventCells } from '../event-text.js';
import { interruption } from '../interrupt.js';
import { print, printable, printJson } from '../output.js';
import { withClient } from '../session.js';

interface Flags extends BusFlags {
  type?: string;
  since?: string;
  until?: string;
  follow?: boolean;
}

/** Rows are printed as they come, so the columns cannot be fitted to them. */
const WIDTHS = [24, 16, 4, 20];

export const events = withBusFlags(new Command('events'))
  .description('print the stored events, oldest first; with --json, one CloudEvent a line')
  .argument('[vm]', "only this VM's")
  .option('--type <type>', 'only this type, such as vm.restored or "exec.*"')
  .option('--since <time>', 'from this time on, such as 2026-03-01T12:00:00Z, or 2h for that long ago')
  .option('--until <time>', 'up to this time')
  .option('-f, --follow', 'go on printing new ones')
  .action((vm: string | undefined, flags: Flags) =>
    withClient(flags, async (client) => {
      const printRow = (cells: string[]): void => {
        const shown = cells.map((cell) => printable(cell));
        print(
          process.stdout.isTTY
            ? shown
                .map((cell, column) => cell.padEnd(WIDTHS[column] ?? 0))
                .join('  ')
                .trimEnd()
            : shown.join('\t'),
        );
      };
      if (process.stdout.isTTY && !flags.json) printRow(['TIME', 'NAME', 'SEQ', 'TYPE', 'DETAILS']);
      for await (const event of client.events({
        vm,
        type: flags.type,
        since: flags.since,
        until: flags.until,
        follow: flags.follow,
        signal: interruption(),
      })) {
        if (flags.json) printJson(event, { oneLine: true });
        else printRow(eventCells(event));
      }
    }),
  );
