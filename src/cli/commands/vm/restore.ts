import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { note } from '../../output.js';
import { printState, withRequest } from '../../session.js';
import { noteReplaced } from './branching/replaced.js';

export const restore = withRequestFlags(new Command('restore'))
  .description('wake a VM, roll it back to a snapshot, or boot it from its disk')
  .argument('<name>')
  .option(
    '--snapshot <name>',
    'continue from this snapshot, and keep the state that the VM has now as another',
  )
  .option(
    '--boot',
    'start from the disk alone, as a rescue: files are kept, and memory and processes are lost',
  )
  .action(async (name: string, flags: RequestFlags & { snapshot?: string; boot?: boolean }) => {
    const { snapshot, boot } = flags;
    const vm = await withRequest(flags, `Restoring ${name}`, (client, options) =>
      client.restore(name, { ...options, snapshot, boot }),
    );
    printState(vm, flags);
    if (boot) note(`${name} was booted from its disk. Its memory was lost, and its agent starts afresh.`);
    if (!flags.json) noteReplaced(vm);
  });
