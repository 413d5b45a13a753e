import { Command } from 'commander';
import { TorporError } from '../../../../schemas/errors.js';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';
import { type OptionFlags, optionsOf, withOptionFlags } from '../../vm-options.js';

const command = withRequestFlags(new Command('update'))
  .description("change a VM's options, without waking or rebooting it")
  .usage('[options] <name> [-- command...]')
  .argument('<name>')
  .argument('[command...]', 'replaces the agent')
  .option(
    '--template <name>',
    'upgrade it at its next wake, keeping /data, its own files in its home and working folder, the inbox, timers and effects',
  );

export const update = withOptionFlags(command, { showDefaults: false })
  .addHelpText(
    'after',
    '\nMemory can only grow. Variables are added, and labels are replaced.\n\nExample:\n  torpor vm update alice --memory-mib 1024',
  )
  .action(
    async (
      name: string,
      argv: string[],
      { url, json, id, wait, traceparent, ...given }: RequestFlags & OptionFlags & { template?: string },
    ) => {
      const options = optionsOf(given, argv);
      if (Object.keys(options).length === 0)
        throw new TorporError('invalid_request', 'Give an option to change, such as --memory-mib 512.');
      const vm = await withRequest({ url, id, wait, traceparent }, `Updating ${name}`, (client, asked) =>
        client.update(name, { ...options, ...asked }),
      );
      if (json) printJson(vm);
      else
        print(
          `${vm.name} is updated, and is ${vm.state}${vm.nextTemplate ? `; it moves to ${vm.nextTemplate.name}@${vm.nextTemplate.version} at its next wake` : ''}`,
        );
    },
  );
