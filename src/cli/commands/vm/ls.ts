import { Command } from 'commander';
import { LIMITS } from '../../../../schemas/limits.js';
import type { PageRequest } from '../../../../schemas/requests/status.js';
import { type BusFlags, integer, withBusFlags } from '../../arguments.js';
import { formatPairs, note, printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description('list the VMs, without waking any')
  .option('--limit <n>', 'list only one page, of at most this many', integer(1, LIMITS.pageItems))
  .option('--after <name>', 'list only the page that follows this name')
  .action(async ({ limit, after, ...flags }: BusFlags & PageRequest) => {
    const { vms, next } = await withClient(flags, async (client) =>
      (limit ?? after) === undefined
        ? { vms: await client.list(), next: null }
        : client.listPage({ limit, after }),
    );
    if (next !== null) note(`There are more. Add --after ${next}`);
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
