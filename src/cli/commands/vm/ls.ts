import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { formatPairs, printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list the VMs, without waking any')
  .action(async (flags: BusFlags) => {
    const vms = await withClient(flags, (client) => client.list());
    if (flags.json) {
      printJson(vms);
      return;
    }
    const rows = vms.map(({ name, state, generation, keepalive, template, parent, labels }) => [
      ...[name, state, String(generation?.counter ?? '-'), keepalive],
      ...[parent?.snapshot ?? `${template.name}@${template.version}`, formatPairs(labels)],
    ]);
    printTable(['NAME', 'STATE', 'GENERATION', 'KEEPALIVE', 'FROM', 'LABELS'], rows);
  });
