// `torpor events`: the events that the bus has stored.
import { busCommand, withEventFilters } from '../command.js';
import { interruption } from '../interrupt.js';
import { printEvents } from '../output/event-table.js';
import { withClient } from '../with-client.js';

export const events = withEventFilters(busCommand('events'))
  .description('print the stored events, oldest first; with --json, one CloudEvent a line')
  .option('-f, --follow', 'go on printing new ones')
  .action((vm, flags) =>
    withClient(flags, async (client) => {
      const { type, sender, since, until, follow } = flags;
      await printEvents(
        client.events({ vm, type, sender, since, until, follow, signal: interruption() }),
        flags,
      );
    }),
  );
