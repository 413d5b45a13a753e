import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { printJson, printTable } from '../../output.js';
import { withClient } from '../../session.js';

export const ls = withBusFlags(new Command('ls'))
  .alias('list')
  .description("list a VM's effects, and those of its family")
  .argument('<vm>')
  .action(async (vm: string, flags: BusFlags) => {
    const effects = await withClient(flags, async (client) => [
      ...(await client.listEffects(vm)),
      ...(await client.listEffects(vm, { scope: 'family' })),
    ]);
    if (flags.json) printJson(effects);
    else
      printTable(
        ['KEY', 'SCOPE', 'STATE', 'CHANGED', 'IDEMPOTENCY KEY'],
        effects.map(({ key, scope, state, updatedAt, idempotencyKey }) => [
          key,
          scope,
          state,
          updatedAt,
          idempotencyKey,
        ]),
      );
  });
