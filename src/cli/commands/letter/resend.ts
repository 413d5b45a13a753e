import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const resend = withRequestFlags(new Command('resend'))
  .description("put a dead letter back in its VM's inbox; effects that it finished are not repeated")
  .argument('<vm>')
  .argument('<letter>')
  .action(async (vm: string, letter: string, flags: RequestFlags) => {
    const message = await withRequest(flags, 'Sending it again', (client, options) =>
      client.resendLetter(vm, letter, options),
    );
    if (flags.json) printJson({ message });
    else print(`It is in the inbox of ${vm}, as ${message}`);
  });
