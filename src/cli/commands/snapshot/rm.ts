import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const rm = withRequestFlags(new Command('rm'))
  .alias('delete')
  .description('delete a named snapshot; VMs that were forked from it go on')
  .argument('<name>')
  .action(async (name: string, flags: RequestFlags) => {
    const snapshot = await withRequest(flags, `Deleting ${name}`, (client, options) =>
      client.deleteSnapshot(name, options),
    );
    if (flags.json) printJson(snapshot);
    else print(`${snapshot.name} is deleted`);
  });
