import { Command } from 'commander';
import { parse } from '../../../../schemas/parsing/parse.js';
import { Signal } from '../../../../schemas/guest/processes.js';
import { type RequestFlags, withRequestFlags } from '../../arguments.js';
import { withRequest } from '../../session.js';
import { printProcesses } from './ls.js';

export const signal = withRequestFlags(new Command('signal'))
  .description('send a signal to a background process')
  .argument('<vm>')
  .argument('<id>')
  .argument('<signal>', 'such as HUP or SIGINT')
  .action(async (vm: string, id: string, name: string, flags: RequestFlags) => {
    const sent = parse(Signal, name.toUpperCase().replace(/^(SIG)?/, 'SIG'), 'signal');
    printProcesses(
      await withRequest(flags, `Asking ${vm}`, (client, asked) =>
        client.vm(vm).commands.signal(id, sent, asked),
      ),
      flags,
    );
  });
