import { Command } from 'commander';
import { DEFAULT_EXEC_TIMEOUT } from '../../../../../schemas/commands/table.js';
import { CommandExitError } from '../../../../client/index.js';
import { type ExecFlags, runPassingOn, withExecFlags } from '../../../exec-flags.js';
import { note } from '../../../output.js';
import { EXIT_HELP, exitAs } from '../../../passing-on.js';
import { withClient } from '../../../session.js';
import { printResult } from '../workbench/exec.js';

export const attempt = withExecFlags(new Command('attempt'), DEFAULT_EXEC_TIMEOUT)
  .description('run a command, and roll the VM back to before it if it fails')
  .usage('[options] <name> -- <command...>')
  .argument('<name>')
  .argument('<command...>')
  .addHelpText('after', EXIT_HELP)
  .action((name: string, argv: string[], flags: ExecFlags) =>
    exitAs(
      () =>
        withClient(flags, (client) => client.vm(name).attempt((vm) => runPassingOn(vm, argv, flags))).catch(
          (error: unknown) => {
            if (error instanceof CommandExitError) note(`The command failed, and ${name} was rolled back.`);
            throw error;
          },
        ),
      flags.json,
      flags.json ? printResult : undefined,
    ),
  );
