import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { printState, withRequest } from '../../session.js';

export const evict = withRequestFlags(new Command('evict'))
  .description('hibernate a VM once its agent is quiescent')
  .argument('<name>')
  .option('--force', 'do not wait; work in progress goes on after the next wake')
  .action(async (name: string, flags: RequestFlags & { force?: boolean }) => {
    const { force } = flags;
    printState(
      await withRequest(flags, `Hibernating ${name}`, (client, options) =>
        client.evict(name, { ...options, force }),
      ),
      flags,
    );
  });
