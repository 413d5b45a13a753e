import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { printState, withRequest } from '../../session.js';

export const promote = withRequestFlags(new Command('promote'))
  .description("have a fork's parent continue from it, and delete the forks of the same snapshot")
  .argument('<winner>')
  .option('--keep', 'delete no fork')
  .addHelpText('after', '\nWhat the parent did since the fork is discarded. "torpor vm merge" keeps both.')
  .action(async (name: string, flags: RequestFlags & { keep?: boolean }) => {
    printState(
      await withRequest(flags, `Promoting ${name}`, (client, asked) =>
        client.vm(name).promote({ ...asked, keep: flags.keep }),
      ),
      flags,
    );
  });
