import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const cancel = withRequestFlags(new Command('cancel'))
  .description('interrupt the message in progress, or drop a queued one')
  .argument('<name>')
  .argument('[message]', 'its id; without it, the oldest that has no answer')
  .action(async (name: string, id: string | undefined, flags: RequestFlags) => {
    const message = await withRequest(flags, `Cancelling in ${name}`, (client, options) =>
      client.cancel(name, { ...options, message: id }),
    );
    if (flags.json) printJson({ message });
    else
      print(message === null ? `${name} has no such message without an answer` : `${message} is cancelled`);
  });
