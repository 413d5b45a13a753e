import { Command } from 'commander';
import { type BusFlags, withBusFlags } from '../../arguments.js';
import { print, printJson } from '../../output.js';
import { withRequest } from '../../session.js';

export const resume = withBusFlags(new Command('resume'))
  .description('have a drained host serve again')
  .argument('<id>')
  .action(async (id: string, flags: BusFlags) => {
    const host = await withRequest(flags, `Resuming ${id}`, (client) => client.resumeHost(id));
    if (flags.json) printJson(host);
    else print(`${id} is ${host.state}`);
  });
