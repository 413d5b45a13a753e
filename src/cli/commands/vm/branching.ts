// `torpor vm`: the commands that fork a VM, and that keep or undo the work of a branch.
import { DEFAULT_EXEC_TIMEOUT } from '../../../../schemas/commands/vm/exec.js';
import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { CommandExitError, loopJudge, type Tree } from '../../../client/index.js';
import { COMMAND_EXIT_HELP, exitLikeCommand, runAttached } from '../../attach.js';
import { busCommand, execCommand, requestCommand } from '../../command.js';
import { collect, integer } from '../../flags/parsers.js';
import { splitVmFlags, withVmOptionFlags } from '../../flags/vm-options.js';
import { interruption } from '../../interrupt.js';
import { formatError, note, print, printable, printJson } from '../../output/print.js';
import { noteHowToUndo, printState } from '../../output/vm-text.js';
import { withClient, withRequest } from '../../with-client.js';

const fork = requestCommand('fork <name>')
  .description('start copies of a running or sleeping VM, and print their names')
  .argument('[children...]', 'their names; without any, they are made up')
  .option('-n, --count <n>', 'how many (default: 1)', integer(1, LIMITS.forks));
withVmOptionFlags(fork, { showDefaults: false }).action(async (name, names, flags) => {
  const { request, vmOptions } = splitVmFlags(flags, []);
  const { snapshot, children } = await withRequest(request, `Forking ${name}`, (client, options) =>
    client.vm(name).fork({ ...vmOptions, ...options, names: names.length > 0 ? names : undefined }),
  );
  const results = children.map((child) => ({
    name: child.name,
    ok: child.ok,
    error: child.ok ? undefined : child.error,
  }));
  if (flags.json) printJson({ snapshot, children: results });
  for (const child of flags.json ? [] : results) {
    if (child.error) note(`torpor: ${child.name} failed: ${formatError(child.error)}`);
    else print(child.name);
  }
  if (results.some(({ ok }) => !ok)) process.exitCode = 1;
});

const promote = requestCommand('promote <winner>')
  .description("have a fork's parent continue from it, and delete the forks of the same snapshot")
  .option('--keep', 'delete no fork')
  .option(
    '--force',
    "promote even if the parent has changed since the fork, and keep the parent's state as a snapshot",
  )
  .addHelpText(
    'after',
    '\nIt is refused if the parent has changed since the fork. "torpor vm merge" keeps the work of both.',
  )
  .action(async (name, flags) => {
    const vm = await withRequest(flags, `Promoting ${name}`, (client, options) =>
      client.vm(name).promote({ ...options, keep: flags.keep, force: flags.force }),
    );
    printState(vm, flags);
    if (!flags.json) noteHowToUndo(vm);
  });

const tree = busCommand('tree <name>')
  .description("print a VM's family of forks, without waking any")
  .action(async (name, flags) => {
    const roots = await withClient(flags, (client) => client.vm(name).tree());
    if (flags.json) printJson(roots);
    else for (const root of roots) printTree(root, '', '');
  });

function printTree({ name, state, snapshot, forks }: Tree, prefix: string, indent: string): void {
  print(`${prefix}${name}  ${state}${snapshot === null ? '' : `, from ${snapshot}`}`);
  for (const fork of forks) {
    const isLast = fork === forks.at(-1);
    printTree(fork, indent + (isLast ? '└─ ' : '├─ '), indent + (isLast ? '   ' : '│  '));
  }
}

const attempt = execCommand('attempt <name> <command...>', DEFAULT_EXEC_TIMEOUT)
  .description('run a command, and roll the VM back to before it if it fails')
  .usage('[options] <name> -- <command...>')
  .addHelpText('after', COMMAND_EXIT_HELP)
  .action((name, argv, flags) =>
    exitLikeCommand(flags, async (client) => {
      try {
        return await client.vm(name).attempt((vm) => runAttached(vm, argv, flags));
      } catch (error) {
        if (error instanceof CommandExitError) note(`The command failed, and ${name} was rolled back.`);
        throw error;
      }
    }),
  );

const race = busCommand('race <name>')
  .description(
    'run commands on forks of a VM, promote the first whose score command passes, and delete the forks',
  )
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
  .action(async (name, flags) => {
    const { run: scripts, merge } = flags;
    const { id, winner, branches, replaced, replacedError } = await withClient(flags, (client) =>
      client.vm(name).race({
        count: flags.count ?? scripts.length,
        score: flags.score,
        first: flags.first,
        force: flags.force,
        timeout: flags.timeout,
        turns: 'lines',
        signal: interruption('Deleting the forks.'),
        judge: flags.stopLoops ? loopJudge({ repeats: 5 }) : [],
        keep: merge === undefined ? undefined : (best) => best.merge(merge),
        onVerdict({ index, verdict, reason }) {
          const line = `${index + 1}\t${verdict}\t${reason ?? ''}`;
          if (!flags.json) print(printable(line, { keepLines: true }).trim());
        },
        async run({ commands, index }) {
          const show = (text: string): void => note(text.trimEnd().replace(/^/gm, `[${index + 1}] `));
          const script = scripts[index % scripts.length] ?? '';
          const env = { TORPOR_BRANCH: String(index + 1) };
          await commands.run(script, { env, timeout: 'never', onStdout: show, onStderr: show });
        },
      }),
    );
    if (flags.json) {
      const verdicts = branches.map((branch) => ({ ...branch, error: undefined }));
      printJson({ id, winner: winner?.name ?? null, replaced, replacedError, branches: verdicts });
      if (!winner) process.exitCode = 1;
    } else if (!winner) throw new TorporError('command_failed', `No fork passed, and ${name} is as it was.`);
  });

export const vmBranchingCommands = [fork, promote, tree, attempt, race];
