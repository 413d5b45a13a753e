import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list every version of every template')
  .action(async (flags: BusFlags) => {
    const templates = await withClient(flags, (client) => client.listTemplates());
    if (flags.json) printJson(templates);
    else
      printTable(
        ['TEMPLATE', 'BUILT', 'DIGEST'],
        templates.map(({ name, version, createdAt = '-', digest }) => [
          `${name}@${version}`,
          createdAt,
          digest.slice(0, 12),
        ]),
      );
  });
