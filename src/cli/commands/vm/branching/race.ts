import { Command } from 'commander';
import { TorporError } from '../../../../../schemas/errors.js';
import { LIMITS } from '../../../../../schemas/limits.js';
import { loopJudge, type Outcome } from '../../../../client/index.js';
import { type BusFlags, collect, integer, withBusFlags } from '../../../arguments.js';
import { interruption } from '../../../interrupt.js';
import { note, print, printable, printJson } from '../../../output.js';
import { withClient } from '../../../session.js';

interface Flags extends BusFlags {
  run: string[];
  score: string;
  count?: number;
  first?: boolean;
  force?: boolean;
  stopLoops?: boolean;
  timeout?: string;
  merge?: string;
}

export const race = withBusFlags(new Command('race'))
  .description(
    'run commands on forks of a VM, promote the first whose score command passes, and delete the forks',
  )
  .argument('<name>')
  .requiredOption(
    '--run <command>',
    'a shell command for one fork, which has its number in TORPOR_BRANCH; repeatable',
    collect,
  )
  .requiredOption('--score <command>', 'a shell command, such as the tests')
  .option(
    '-n, --count <n>',
    'how many forks, which take the commands in turn (default: one each)',
    integer(1, LIMITS.forks),
  )
  .option('--first', 'stop the others as soon as one passes')
  .option('--force', 'promote the winner even if the VM has changed during the race')
  .option('--stop-loops', 'stop a fork whose lines of output go round in a loop, or that is silent for 5m')
  .option('--merge <folder>', "merge this folder of the winner's, in place of promoting it")
  .option('--timeout <duration>', 'for the whole race (default: 1h)')
  .action(
    async (
      name: string,
      { run, score, count = run.length, first, force, timeout, merge, ...flags }: Flags,
    ) => {
      const onVerdict = ({ index, verdict, reason }: Outcome<unknown>): void =>
        flags.json
          ? undefined
          : print(printable(`${index + 1}\t${verdict}\t${reason ?? ''}`, { keepLines: true }).trim());
      const { id, winner, branches, replaced, replacedError } = await withClient(flags, (client) =>
        client.vm(name).race({
          ...{ count, score, first, force, timeout, onVerdict, turns: 'lines' },
          signal: interruption('Deleting the forks.'),
          judge: flags.stopLoops ? loopJudge({ repeats: 5 }) : [],
          keep: merge === undefined ? undefined : (best) => best.merge(merge),
          async run({ commands, index }) {
            const show = (text: string): void => note(text.trimEnd().replace(/^/gm, `[${index + 1}] `));
            const env = { TORPOR_BRANCH: String(index + 1) };
            await commands.run(run[index % run.length] ?? '', {
              env,
              timeout: 'never',
              onStdout: show,
              onStderr: show,
            });
          },
        }),
      );
      if (flags.json) {
        printJson({
          id,
          winner: winner?.name ?? null,
          replaced,
          replacedError,
          branches: branches.map((branch) => ({ ...branch, error: undefined })),
        });
        if (!winner) process.exitCode = 1;
      } else if (!winner)
        throw new TorporError('command_failed', `No fork passed, and ${name} is as it was.`);
    },
  );
