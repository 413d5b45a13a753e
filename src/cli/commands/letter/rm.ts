import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const rm = withRequestFlags(new Command('rm'))
  .alias('delete')
  .description('delete a dead letter')
  .argument('<vm>')
  .argument('<letter>')
  .action(async (vm: string, letter: string, flags: RequestFlags) => {
    await withRequest(flags, 'Deleting it', (client, options) => client.deleteLetter(vm, letter, options));
    if (flags.json) printJson({ letter });
    else print(`${letter} is deleted`);
  });
