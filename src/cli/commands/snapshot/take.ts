import { Command } from 'commander';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const take = withRequestFlags(new Command('take'))
  .description("capture a VM, which runs on or stays asleep, and print the snapshot's name")
  .argument('<vm>')
  .argument('[name]', 'without it, one is made up')
  .option('--ttl <duration>', 'delete it after this long')
  .action(async (vm: string, name: string | undefined, flags: RequestFlags & { ttl?: string }) => {
    const snapshot = await withRequest(flags, `Capturing ${vm}`, (client, options) =>
      client.snapshot(vm, { ...options, name, ttl: flags.ttl }),
    );
    if (flags.json) printJson(snapshot);
    else print(snapshot.name);
  });
