// `torpor effect`: the side effects that an agent has recorded, so as to perform each only once.
import { TorporError } from '../../../schemas/errors.js';
import { busCommand, requestCommand } from '../command.js';
import { jsonOrText } from '../flags/parsers.js';
import { printList, printResult } from '../output/print.js';
import { withClient, withRequest } from '../with-client.js';

const ls = busCommand('ls <vm>')
  .alias('list')
  .description("list a VM's effects, and those of its family")
  .action(async (vm, flags) => {
    const effects = await withClient(flags, async (client) => [
      ...(await client.listEffects(vm)),
      ...(await client.listEffects(vm, { scope: 'family' })),
    ]);
    printList(flags, effects, {
      KEY: (effect) => effect.key,
      SCOPE: (effect) => effect.scope,
      STATE: (effect) => effect.state,
      CHANGED: (effect) => effect.updatedAt,
      'IDEMPOTENCY KEY': (effect) => effect.idempotencyKey,
    });
  });

const settle = requestCommand('settle <vm> <key>')
  .description('say how an unknown effect ended, without waking the VM')
  .option('--done', 'it happened, and is not performed again')
  .option('--not-done', 'it did not happen, and the agent may perform it')
  .option('--result <json>', 'what the agent gets for one that happened: JSON, or else text')
  .option('--family', 'the effect is scoped to the family')
  .action(async (vm, key, flags) => {
    const { done = false, notDone = false } = flags;
    if (done === notDone) throw new TorporError('invalid_request', 'Give --done or --not-done.');
    const scope = flags.family ? 'family' : 'vm';
    const effect = await withRequest(flags, 'Settling', (client, options) =>
      client.settleEffect(vm, key, { ...options, done, result: jsonOrText(flags.result), scope }),
    );
    printResult(flags, effect, `The effect is ${effect.state}`);
  });

export const effectCommands = [ls, settle];
