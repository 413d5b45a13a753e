import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { printState, withRequest } from '../../session.js';

export const restore = withRequestFlags(new Command('restore'))
  .description('wake a VM, or roll it back to a snapshot')
  .argument('<name>')
  .option('--snapshot <name>', 'continue from this snapshot, and discard the state that the VM has now')
  .action(async (name: string, flags: RequestFlags & { snapshot?: string }) => {
    const { snapshot } = flags;
    printState(
      await withRequest(flags, `Restoring ${name}`, (client, options) =>
        client.restore(name, { ...options, snapshot }),
      ),
      flags,
    );
  });
