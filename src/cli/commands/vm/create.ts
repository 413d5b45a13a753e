import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { printState, withRequest } from '../../session.js';
import { type OptionFlags, optionsOf, withOptionFlags } from '../../vm-options.js';

interface Flags extends RequestFlags, OptionFlags {
  template?: string;
  snapshot?: string;
  filesOnly?: boolean;
}

const command = withRequestFlags(new Command('create'))
  .description('start a VM from a template, or fork it from a snapshot')
  .usage('[options] <name> [-- command...]')
  .argument('<name>')
  .argument('[command...]', "starts the agent; without it, the snapshot's agent goes on")
  .option('--template <name>', 'the template (default: default)')
  .option('--snapshot <name>', 'fork this snapshot, and inherit its options')
  .option('--files-only', "keep the snapshot's files, and run none of its processes");

export const create = withOptionFlags(command, { showDefaults: true })
  .addHelpText(
    'after',
    '\nExample:\n  torpor vm create alice --keepalive 30s -- python3 -c "$(cat examples/counter.py)"',
  )
  .action(async (name: string, argv: string[], { url, json, id, wait, traceparent, ...given }: Flags) => {
    const vm = await withRequest({ url, id, wait, traceparent }, `Creating ${name}`, (client, asked) =>
      client.create(name, { ...optionsOf(given, argv), ...asked }),
    );
    printState(vm, { json });
  });
