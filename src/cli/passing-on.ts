// Joins this process's streams and signals to a command in a VM.
import type { Control, OutputStream } from '../client/calls/live-exec.js';
import { writeTo } from '../client/calls/live-exec.js';
import { CommandExitError, type CommandResult } from '../client/index.js';
import { INTERRUPTED, reportFailure } from './failure.js';
import { note } from './output.js';

/** As with `timeout` and `env`, so that they are told from the command's own codes. */
const [TIMED_OUT, NOT_RUN] = [124, 125];
/** From a signal that was passed on until the kill. */
const GRACE_MS = 10_000;
/** `npm run` passes on the Ctrl-C that the terminal has already sent, which is not a second one. */
const ECHO_MS = 500;

export const EXIT_HELP = `\nIt exits with ${TIMED_OUT} if the command timed out, and ${NOT_RUN} if Torpor could not run it or pass on all its output.`;

export function toOwnOutput(data: Uint8Array, stream: OutputStream): Promise<void> {
  return writeTo(process[stream], Buffer.from(data));
}

/** The first Ctrl-C or SIGTERM goes to the command. A second, a hang-up or the end of the grace calls `kill`. */
export function passSignals(command: Control, kill: () => void): void {
  let firstMs: number | undefined;
  for (const name of ['SIGINT', 'SIGTERM'] as const) {
    process.on(name, () => {
      if (firstMs === undefined) {
        firstMs = performance.now();
        command.signal(name).catch(kill);
        setTimeout(kill, GRACE_MS).unref();
      } else if (performance.now() - firstMs > ECHO_MS) kill();
    });
  }
  process.on('SIGHUP', kill);
}

export function ownSize(): { columns: number; rows: number } {
  return { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

/** Every key goes to the guest's terminal, and that follows the size of this one. */
export function passTerminal(command: Control): void {
  if (process.stdin.isTTY) process.stdin.setRawMode(true);
  process.stdout.on('resize', () => void command.resize(ownSize()).catch(() => undefined));
}

/** Exits as the command does. `onResult` replaces the notes. */
export async function exitAs(
  run: () => Promise<CommandResult>,
  json = false,
  onResult = noteTrouble,
): Promise<void> {
  try {
    const result = await run()
      .catch((error: unknown) => {
        if (error instanceof CommandExitError) return error;
        throw error;
      })
      .finally(releaseInput);
    onResult(result);
    process.exitCode = result.timedOut ? TIMED_OUT : result.truncated ? NOT_RUN : result.exitCode;
  } catch (error) {
    process.exitCode = reportFailure(error, json) === INTERRUPTED ? INTERRUPTED : NOT_RUN;
  }
}

function releaseInput(): void {
  if (process.stdin.isTTY && !process.stdin.destroyed) process.stdin.setRawMode(false);
  process.stdin.destroy();
}

function noteTrouble({ timedOut, truncated }: CommandResult): void {
  if (timedOut) note('torpor: The command timed out and was killed. Raise --timeout if it needs longer.');
  else if (truncated) note('torpor: Some output is lost, because it was not read in time.');
}
