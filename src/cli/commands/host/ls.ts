import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { formatPairs, printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list the hosts, as of their latest renewals')
  .action(async (flags: BusFlags) => {
    const hosts = await withClient(flags, (client) => client.listHosts());
    if (flags.json) printJson(hosts);
    else
      printTable(
        ['ID', 'HOSTNAME', 'STATE', 'DRIVER', 'VMS', 'FREE MIB', 'RENEWED', 'LABELS'],
        hosts.map((host) => [
          host.id,
          host.hostname,
          host.state,
          host.driver,
          String(host.vms),
          `${host.freeMib}/${host.memoryMib}`,
          host.updatedAt,
          formatPairs(host.labels),
        ]),
      );
  });
