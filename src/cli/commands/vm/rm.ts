import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { printState, withRequest } from '../../session.js';

export const rm = withRequestFlags(new Command('rm'))
  .alias('delete')
  .description('delete a VM and dead-letter its unanswered messages; its named snapshots stay')
  .argument('<name>')
  .action(async (name: string, flags: RequestFlags) => {
    printState(
      await withRequest(flags, `Deleting ${name}`, (client, options) => client.delete(name, options)),
      flags,
    );
  });
