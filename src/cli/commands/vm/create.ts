import { Command } from 'commander';
import { DEFAULT_OPTIONS } from '../../../../schemas/options.js';
import {
  collectPair,
  collectVariable,
  integer,
  type Pairs,
  type RequestFlags,
  withRequestFlags,
} from '../../arguments.js';
import { printState, withRequest } from '../../session.js';

interface Flags extends RequestFlags {
  template?: string;
  snapshot?: string;
  env?: Pairs;
  label?: Pairs;
  keepalive?: string;
  checkpoint?: string;
  timeout?: string;
  maxAttempts?: number;
  memoryMib?: number;
}

const { keepalive, checkpoint, timeout, maxAttempts, memoryMib } = DEFAULT_OPTIONS;

export const create = withRequestFlags(new Command('create'))
  .description('start a VM from a template, or fork it from a snapshot')
  .usage('[options] <name> [-- command...]')
  .argument('<name>')
  .argument('[command...]', "starts the agent; without it, the snapshot's agent goes on")
  .option('--template <name>', 'the template (default: default)')
  .option('--snapshot <name>', 'fork this snapshot, and inherit its options')
  .option('-e, --env <name[=value]>', 'a variable for the agent; repeatable', collectVariable)
  .option('-l, --label <name=value>', 'a label; repeatable', collectPair)
  .option('--keepalive <duration>', `idle time before it hibernates, or "never" (default: ${keepalive})`)
  .option('--checkpoint <duration>', `how often it is snapshotted while busy (default: ${checkpoint})`)
  .option('--timeout <duration>', `for one attempt at a message (default: ${timeout})`)
  .option(
    '--max-attempts <n>',
    `attempts before a message is dead-lettered (default: ${maxAttempts})`,
    integer(1, 100),
  )
  .option('--memory-mib <n>', `memory for the agent (default: ${memoryMib})`, integer(32, 65_536))
  .addHelpText(
    'after',
    '\nExample:\n  torpor vm create alice --keepalive 30s -- python3 -c "$(cat examples/counter.py)"',
  )
  .action(async (name: string, argv: string[], { url, json, id, wait, label, ...given }: Flags) => {
    const options = { ...given, labels: label, command: argv.length > 0 ? argv : undefined };
    const vm = await withRequest({ url, id, wait }, `Creating ${name}`, (client, asked) =>
      client.create(name, { ...options, ...asked }),
    );
    printState(vm, { json });
  });
