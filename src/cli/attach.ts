// Joins this process's streams, signals and exit code to a command in a VM.
import { type Control, type OutputStream, writeTo } from '../client/calls/live-exec.js';
import { CommandExitError, type CommandResult, type Torpor, type VmHandle } from '../client/index.js';
import type { BusFlags, ExecFlags } from './command.js';
import { INTERRUPTED, reportFailure } from './failure.js';
import { commandOf } from './flags/parsers.js';
import { ECHO_MS, STDOUT_CLOSED } from './interrupt.js';
import { note, printJson } from './output/print.js';
import { requestOptions, withClient } from './with-client.js';

// The programs `timeout` and `env` use these exit codes too, because the commands that they run rarely do.
const TIMED_OUT = 124;
const NOT_RUN = 125;
/** How long a command has to end after a signal was passed on, before it is killed. */
const GRACE_MS = 10_000;

export const COMMAND_EXIT_HELP = `\nIt exits with ${TIMED_OUT} if the command timed out, and ${NOT_RUN} if Torpor could not run it or pass on all its output.`;

type AttachFlags = ExecFlags & { tty?: boolean };

/** Runs a command on this process's stdin, output and signals. With `json`, its output is kept for the result instead. */
export function runAttached(vm: VmHandle, argv: string[], flags: AttachFlags): Promise<CommandResult> {
  const { cwd, user, timeout } = flags;
  const env = { ...(flags.tty && process.env.TERM && { TERM: process.env.TERM }), ...flags.env };
  const killer = new AbortController();
  const command = vm.commands.start(commandOf(argv), {
    ...requestOptions(flags),
    cwd,
    env,
    user,
    timeout,
    stdin: process.stdin,
    signal: killer.signal,
    terminal: flags.tty ? terminalSize() : undefined,
    onData: flags.json ? undefined : writeToOwnOutput,
  });
  passSignals(command, () => killer.abort());
  if (flags.tty) passTerminal(command);
  return command.wait();
}

export function writeToOwnOutput(data: Uint8Array, stream: OutputStream): Promise<void> {
  return writeTo(process[stream], Buffer.from(data));
}

/** The first Ctrl-C or SIGTERM goes to the command. A second one, a hang-up or the end of the grace period calls `kill`. */
function passSignals(command: Control, kill: () => void): void {
  let firstSignalMs: number | undefined;
  for (const name of ['SIGINT', 'SIGTERM'] as const) {
    process.on(name, () => {
      if (firstSignalMs === undefined) {
        firstSignalMs = performance.now();
        command.signal(name).catch(kill);
        setTimeout(kill, GRACE_MS).unref();
      } else if (performance.now() - firstSignalMs > ECHO_MS) kill();
    });
  }
  process.on('SIGHUP', kill).on(STDOUT_CLOSED, kill);
}

function terminalSize(): { columns: number; rows: number } {
  return { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

/** Puts stdin in raw mode, so that every key reaches the guest's terminal, and passes on each resize. */
function passTerminal(command: Control): void {
  if (process.stdin.isTTY) process.stdin.setRawMode(true);
  process.stdout.on('resize', () => void command.resize(terminalSize()).catch(() => undefined));
}

/** Connects to the bus, runs a command with `run`, and sets this process's exit code to the command's. */
export async function exitLikeCommand(
  flags: BusFlags,
  run: (client: Torpor) => Promise<CommandResult>,
  onResult = flags.json ? printExecJson : warnIfIncomplete,
): Promise<void> {
  try {
    const result = await withClient(flags, run)
      .catch((error: unknown) => {
        if (error instanceof CommandExitError) return error;
        throw error;
      })
      .finally(releaseInput);
    onResult(result);
    process.exitCode = result.timedOut ? TIMED_OUT : result.truncated ? NOT_RUN : result.exitCode;
  } catch (error) {
    process.exitCode = reportFailure(error, flags.json ?? false) === INTERRUPTED ? INTERRUPTED : NOT_RUN;
  }
}

function releaseInput(): void {
  if (process.stdin.isTTY && !process.stdin.destroyed) process.stdin.setRawMode(false);
  process.stdin.destroy();
}

export function warnIfIncomplete({ timedOut, oomKilled, truncated }: CommandResult): void {
  if (oomKilled)
    note(
      'torpor: The VM ran out of memory, so the command or a process that it started was killed. Give it more with "torpor vm update --memory-mib".',
    );
  if (timedOut) note('torpor: The command timed out and was killed. Raise --timeout if it needs longer.');
  else if (truncated) note('torpor: Some output is lost, because it was not read in time.');
}

function printExecJson(result: CommandResult): void {
  const { exitCode, signal, timedOut, oomKilled, truncated, stdout, stderr } = result;
  printJson({ exitCode, signal, timedOut, oomKilled, truncated, stdout, stderr });
}
