import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list the named snapshots')
  .action(async (flags: BusFlags) => {
    const snapshots = await withClient(flags, (client) => client.listSnapshots());
    if (flags.json) printJson(snapshots);
    else
      printTable(
        ['NAME', 'VM', 'TAKEN', 'DIGEST'],
        snapshots.map(({ name, vm, createdAt, digest }) => [name, vm, createdAt, digest.slice(0, 12)]),
      );
  });
