import { Command } from 'commander';
import { SHELL } from '../../../../../schemas/guest/tools.js';
import { type ExecFlags, runPassingOn, withExecFlags } from '../../../exec-flags.js';
import { exitAs } from '../../../passing-on.js';
import { withClient } from '../../../session.js';

export const shell = withExecFlags(new Command('shell'), 'never')
  .description('open a terminal in a VM, which stays awake until you leave it')
  .argument('<name>')
  .action((name: string, flags: ExecFlags) => {
    const env = { ...(process.env.TERM && { TERM: process.env.TERM }), ...flags.env };
    const options = { timeout: 'never', ...flags, env, json: false, tty: process.stdin.isTTY };
    return exitAs(
      () => withClient(flags, (client) => runPassingOn(client.vm(name), [SHELL], options)),
      flags.json,
    );
  });
