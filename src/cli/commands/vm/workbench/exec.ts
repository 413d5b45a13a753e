import { Command } from 'commander';
import { DEFAULT_EXEC_TIMEOUT } from '../../../../../schemas/commands/table.js';
import type { CommandResult } from '../../../../client/index.js';
import { type ExecFlags, runPassingOn, withExecFlags } from '../../../exec-flags.js';
import { printJson } from '../../../output.js';
import { EXIT_HELP, exitAs } from '../../../passing-on.js';
import { withClient } from '../../../session.js';

export const exec = withExecFlags(new Command('exec'), DEFAULT_EXEC_TIMEOUT)
  .description('run a command in a VM, passing on stdin, stdout, stderr, Ctrl-C and the exit code')
  .usage('[options] <name> -- <command...>')
  .argument('<name>')
  .argument('<command...>')
  .option('-t, --tty', 'give it a terminal')
  .addHelpText('after', `${EXIT_HELP}\nTo leave a command running, use "torpor process start".`)
  .action((name: string, argv: string[], flags: ExecFlags) =>
    exitAs(
      () => withClient(flags, (client) => runPassingOn(client.vm(name), argv, flags)),
      flags.json,
      flags.json ? printResult : undefined,
    ),
  );

export function printResult({ exitCode, signal, timedOut, truncated, stdout, stderr }: CommandResult): void {
  printJson({ exitCode, signal, timedOut, truncated, stdout, stderr });
}
