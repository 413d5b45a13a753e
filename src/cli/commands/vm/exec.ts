import { Writable } from 'node:stream';
import { Command } from 'commander';
import { DEFAULT_EXEC_TIMEOUT } from '../../../../schemas/commands.js';
import { collectVariable, type Pairs, type RequestFlags, withRequestFlags } from '../../arguments.js';
import { INTERRUPTED, reportFailure } from '../../failure.js';
import { interruption } from '../../interrupt.js';
import { note, printJson } from '../../output.js';
import { withClient } from '../../session.js';

/** As with `timeout` and `env`, so that they are told from the command's own codes. */
const [TIMED_OUT, NOT_RUN] = [124, 125];

interface Flags extends RequestFlags {
  cwd?: string;
  env?: Pairs;
  timeout?: string;
}

export const exec = withRequestFlags(new Command('exec'))
  .description('run a command in a VM, passing on stdin, stdout, stderr and the exit code')
  .usage('[options] <name> -- <command...>')
  .argument('<name>')
  .argument('<command...>')
  .option('--cwd <folder>', 'where to run it (default: /root)')
  .option('-e, --env <name[=value]>', 'a variable for it; repeatable', collectVariable)
  .option('--timeout <duration>', `kill it after this long, or "never" (default: ${DEFAULT_EXEC_TIMEOUT})`)
  .addHelpText(
    'after',
    `\nIt exits with ${TIMED_OUT} if the command timed out, and ${NOT_RUN} if Torpor could not run it or pass on all its output.`,
  )
  .action(async (name: string, command: string[], { url, json = false, ...options }: Flags) => {
    const kept = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    const outputs = json
      ? { stdout: keepIn(kept.stdout), stderr: keepIn(kept.stderr) }
      : { stdout: process.stdout, stderr: process.stderr };
    try {
      const streams = { ...outputs, stdin: process.stdin, signal: interruption() };
      const { exitCode, signal, timedOut, truncated } = await withClient({ url }, (client) =>
        client.execLive(name, command, { ...options, ...streams }),
      );
      const [stdout, stderr] = [Buffer.concat(kept.stdout).toString(), Buffer.concat(kept.stderr).toString()];
      if (json) printJson({ exitCode, signal, timedOut, truncated, stdout, stderr });
      else if (timedOut)
        note('torpor: The command timed out and was killed. Raise --timeout if it needs longer.');
      else if (truncated)
        note('torpor: Some output is lost, because it was not read for 30 s. Run the command again.');
      process.exitCode = timedOut ? TIMED_OUT : truncated ? NOT_RUN : exitCode;
    } catch (error) {
      process.exitCode = reportFailure(error, json) === INTERRUPTED ? INTERRUPTED : NOT_RUN;
    } finally {
      process.stdin.destroy();
    }
  });

function keepIn(pieces: Buffer[]): Writable {
  return new Writable({
    write(piece: Buffer, _encoding, done) {
      pieces.push(piece);
      done();
    },
  });
}
