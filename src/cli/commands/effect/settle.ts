import { Command } from 'commander';
import { TorporError } from '../../../../schemas/errors.js';
import { jsonOrText, type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

interface Flags extends RequestFlags {
  done?: boolean;
  notDone?: boolean;
  result?: string;
  family?: boolean;
}

export const settle = withRequestFlags(new Command('settle'))
  .description('say how an unknown effect ended, without waking the VM')
  .argument('<vm>')
  .argument('<key>')
  .option('--done', 'it happened, and is not performed again')
  .option('--not-done', 'it did not happen, and the agent may perform it')
  .option('--result <json>', 'what the agent gets for one that happened: JSON, or else text')
  .option('--family', 'the effect is scoped to the family')
  .action(async (vm: string, key: string, flags: Flags) => {
    const { done = false, notDone = false, result, family } = flags;
    if (done === notDone) throw new TorporError('invalid_request', 'Give --done or --not-done.');
    const effect = await withRequest(flags, 'Settling', (client, options) =>
      client.settleEffect(vm, key, {
        ...options,
        done,
        result: jsonOrText(result),
        scope: family ? 'family' : 'vm',
      }),
    );
    if (flags.json) printJson(effect);
    else print(`The effect is ${effect.state}`);
  });
