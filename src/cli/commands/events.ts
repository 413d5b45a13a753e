// `torpor events`: the events that the bus has stored.
import { busCommand, withEventFilters } from '../command.js';
import { interruption } from '../interrupt.js';
import { eventCells } from '../output/event-text.js';
import { printJsonLine, printRow } from '../output/print.js';
import { withClient } from '../with-client.js';

/** Rows are printed as they come, so the columns cannot be fitted to them. */
const WIDTHS = [24, 16, 4, 20];

export const events = withEventFilters(busCommand('events'))
  .description('print the stored events, oldest first; with --json, one CloudEvent a line')
  .option('-f, --follow', 'go on printing new ones')
  .action((vm, flags) =>
    withClient(flags, async (client) => {
      const { type, since, until, follow, json } = flags;
      if (process.stdout.isTTY && !json) printRow(['TIME', 'NAME', 'SEQ', 'TYPE', 'DETAILS'], WIDTHS);
      for await (const event of client.events({ vm, type, since, until, follow, signal: interruption() })) {
        if (json) printJsonLine(event);
        else printRow(eventCells(event), WIDTHS);
      }
    }),
  );
