// `torpor try`: runs an agent as a plain process, for quick tests while writing it.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Command } from 'commander';
import type { Happening } from '../../../../hosts/tools/try/in-memory-host.js';
import type { Trial } from '../../../../hosts/tools/try/trial.js';
import { TorporError } from '../../../../schemas/errors.js';
import { parse, quote } from '../../../../schemas/parsing/parse.js';
import { decodeText } from '../../../../schemas/parsing/text.js';
import { PositiveDuration } from '../../../../schemas/values/duration.js';
import { Name } from '../../../../schemas/values/names.js';
import { DEFAULT_OPTIONS, toArgv } from '../../../../schemas/values/options.js';
import { INTERRUPTED } from '../../failure.js';
import { collectVariable, commandOf, integer, jsonOrText, type Pairs } from '../../flags/parsers.js';
import { interruption } from '../../interrupt.js';
import { bodyAsJson, formatError, note, printJsonLine, writeText } from '../../output/print.js';
import { requirePlatform } from '../../platform.js';

interface Flags {
  env?: Pairs;
  secret?: Pairs;
  timeout: string;
  maxAttempts: number;
  json?: boolean;
}

const INPUT_HELP =
  'Each line is a message. /signal KEY [DATA] ends a wait, /cancel interrupts, /sleep suspends and resumes, and // starts a message with "/".';

const tryCommand = new Command('try')
  .description('run an agent on this machine, with no VM and no bus, and send it each line of stdin')
  .usage('[options] -- command...')
  .argument('<command...>', 'starts the agent')
  .option('-e, --env <name[=value]>', 'a variable for the agent; repeatable', collectVariable)
  .option(
    '--secret <name[=value]>',
    'a secret; a bare name is taken from your environment; repeatable',
    collectVariable,
  )
  .option('--timeout <duration>', 'for one attempt at a message', DEFAULT_OPTIONS.timeout)
  .option('--max-attempts <n>', 'attempts at a message', integer(1, 100), DEFAULT_OPTIONS.maxAttempts)
  .option('--json', 'print each reply, chunk, outbox message and failure as a line of JSON')
  .addHelpText(
    'after',
    `\n${INPUT_HELP}\nEffects, timers and signals last until it ends. The agent is not isolated.`,
  )
  .hook('preAction', requirePlatform({ platforms: ['linux', 'darwin'] }))
  .action(async (argv: string[], { env = {}, secret: secrets = {}, maxAttempts, json, ...flags }: Flags) => {
    const command = toArgv(commandOf(argv), '/bin/sh');
    const timeout = parse(PositiveDuration, flags.timeout, '--timeout');
    for (const name of Object.keys(secrets)) parse(Name, name, "secret's name");
    const tell = (event: Happening): void => {
      if (event.kind === 'failure' && event.code !== 'cancelled') process.exitCode = 1;
      printEvent(event, json ?? false);
    };
    const signal = interruption();
    const interrupted = once(signal, 'abort').then(() => undefined);
    const { Trial } = await import('../../../../hosts/tools/try/trial.js');
    const trial = await Trial.start({ command, env, secrets, timeout, maxAttempts, tell });
    try {
      if (process.stdin.isTTY) note(INPUT_HELP);
      const key = await Promise.race([feedInput(trial), interrupted]);
      if (signal.aborted) process.exitCode = INTERRUPTED;
      if (key !== undefined)
        throw new TorporError(
          'interrupted',
          `The input ended while the agent waits for ${quote(key)}. Add a /signal line.`,
        );
    } finally {
      process.stdin.destroy();
      await trial.close();
    }
  });

/** Passes each line of stdin to the agent. Returns the key of a signal that the agent still waits for at the end. */
async function feedInput(trial: Trial): Promise<string | undefined> {
  // Latin-1 keeps each byte, so that a line which is not UTF-8 is refused and not changed.
  const input = process.stdin.setEncoding('latin1');
  for await (const raw of createInterface({ input, crlfDelay: Infinity })) {
    const line = decodeText(Buffer.from(raw, 'latin1'), 'The input');
    const [, directive, key, data] = /^\/(\w+)(?:\s+(\S+)(?:\s+(.+))?)?\s*$/.exec(line) ?? [];
    // A script's lines come at once, and would otherwise overtake the messages before them.
    if (directive === 'sleep' && !process.stdin.isTTY) await trial.settled();
    if (directive === undefined) trial.send(Buffer.from(line.replace(/^\/\//, '/')));
    else if (directive === 'signal' && key !== undefined) trial.signal(key, jsonOrText(data));
    else if (directive === 'cancel') trial.cancel();
    else if (directive === 'sleep') await trial.sleep();
    else note(INPUT_HELP);
  }
  return trial.settled();
}

function printEvent(event: Happening, json: boolean): void {
  if (event.kind === 'log') {
    writeText(process.stderr, event.text);
  } else if (json) {
    const { data, ...rest } = { data: undefined, ...event };
    printJsonLine({ ...rest, ...(data && bodyAsJson(data)) });
  } else if (event.kind === 'reply') {
    writeText(process.stdout, `${event.data.toString().replace(/\n$/, '')}\n`);
  } else if ('data' in event) {
    note(`[${event.kind}] ${event.data.toString()}`);
  } else {
    note(`[torpor] ${'text' in event ? event.text : formatError(event)}`);
  }
}

export const tryCommands = [tryCommand];
