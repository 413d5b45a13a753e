import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../../arguments.js';
import { printState, withRequest } from '../../../session.js';
import { noteReplaced } from './replaced.js';

export const promote = withRequestFlags(new Command('promote'))
  .description("have a fork's parent continue from it, and delete the forks of the same snapshot")
  .argument('<winner>')
  .option('--keep', 'delete no fork')
  .option(
    '--force',
    "promote even if the parent has changed since the fork, and keep the parent's state as a snapshot",
  )
  .addHelpText(
    'after',
    '\nIt is refused if the parent has changed since the fork. "torpor vm merge" keeps the work of both.',
  )
  .action(async (name: string, flags: RequestFlags & { keep?: boolean; force?: boolean }) => {
    const vm = await withRequest(flags, `Promoting ${name}`, (client, asked) =>
      client.vm(name).promote({ ...asked, keep: flags.keep, force: flags.force }),
    );
    printState(vm, flags);
    if (!flags.json) noteReplaced(vm);
  });
