import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const timers = withBusFlags(new Command('timers'))
  .description("list the agent's timers, without waking the VM")
  .argument('<name>')
  .action(async (name: string, flags: BusFlags) => {
    const found = await withClient(flags, (client) => client.listTimers(name));
    if (flags.json) printJson(found);
    else
      printTable(
        ['KEY', 'DUE', 'REPEATS'],
        found.map(({ key, dueAt, every, cron, timezone }) => [
          key,
          dueAt,
          [every, cron, timezone].filter(Boolean).join(' '),
        ]),
      );
  });
