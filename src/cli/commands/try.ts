import { Command } from 'commander';
import { createInterface } from 'node:readline';
import type { Happening } from '../../../hosts/tools/try/in-memory-host.js';
import type { Trial } from '../../../hosts/tools/try/trial.js';
import { PositiveDuration } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { Name } from '../../../schemas/values/names.js';
import { DEFAULT_OPTIONS, toArgv } from '../../../schemas/values/options.js';
import { parse, quote } from '../../../schemas/parsing/parse.js';
import { decodeText } from '../../../schemas/parsing/text.js';
import { collectVariable, commandOf, integer, jsonOrText, type Pairs } from '../arguments.js';
import { INTERRUPTED } from '../failure.js';
import { interruption } from '../interrupt.js';
import { bodyAsJson, note, printJson, writeText } from '../output.js';

interface Flags {
  env?: Pairs;
  secret?: Pairs;
  timeout: string;
  maxAttempts: number;
  json?: boolean;
}

const ORDERS =
  'Each line is a message. /signal KEY [DATA] ends a wait, /cancel interrupts, /sleep suspends and resumes, and // starts a message with "/".';

export const trial = new Command('try')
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
    `\n${ORDERS}\nEffects, timers and signals last until it ends. The agent is not isolated.`,
  )
  .action(async (argv: string[], { env = {}, secret: secrets = {}, maxAttempts, json, ...flags }: Flags) => {
    const command = toArgv(commandOf(argv), '/bin/sh');
    const timeout = parse(PositiveDuration, flags.timeout, '--timeout');
    for (const name of Object.keys(secrets)) parse(Name, name, "secret's name");
    const tell = (happening: Happening): void => {
      if (happening.kind === 'failure' && happening.code !== 'cancelled') process.exitCode = 1;
      show(happening, json ?? false);
    };
    const signal = interruption();
    const interrupted = new Promise<undefined>((resolve) => {
      signal.addEventListener('abort', () => {
        resolve(undefined);
      });
    });
    const started = await (
      await import('../../../hosts/tools/try/trial.js')
    ).Trial.start({ command, env, secrets, timeout, maxAttempts, tell });
    try {
      if (process.stdin.isTTY) note(ORDERS);
      const key = await Promise.race([converse(started), interrupted]);
      if (signal.aborted) process.exitCode = INTERRUPTED;
      if (key !== undefined)
        throw new TorporError(
          'interrupted',
          `The input ended while the agent waits for ${quote(key)}. Add a /signal line.`,
        );
    } finally {
      process.stdin.destroy();
      await started.close();
    }
  });

/** Gives the key of a wait that the input left open. */
async function converse(started: Trial): Promise<string | undefined> {
  // Latin-1 keeps each byte, so that a line which is not UTF-8 is refused and not changed.
  const input = process.stdin.setEncoding('latin1');
  for await (const raw of createInterface({ input, crlfDelay: Infinity })) {
    const line = decodeText(Buffer.from(raw, 'latin1'), 'The input');
    const [, order, key, data] = /^\/(\w+)(?:\s+(\S+)(?:\s+(.+))?)?\s*$/.exec(line) ?? [];
    // A script's lines come at once, and would otherwise overtake the messages before them.
    if (order === 'sleep' && !process.stdin.isTTY) await started.settled();
    if (order === undefined) started.send(Buffer.from(line.replace(/^\/\//, '/')));
    else if (order === 'signal' && key !== undefined) started.signal(key, jsonOrText(data));
    else if (order === 'cancel') started.cancel();
    else if (order === 'sleep') await started.sleep();
    else note(ORDERS);
  }
  return started.settled();
}

function show(happening: Happening, json: boolean): void {
  if (happening.kind === 'log') {
    writeText(process.stderr, happening.text);
  } else if (json) {
    const { data, ...rest } = { data: undefined, ...happening };
    printJson({ ...rest, ...(data && bodyAsJson(data)) }, { oneLine: true });
  } else if (happening.kind === 'reply') {
    writeText(process.stdout, `${happening.data.toString().replace(/\n$/, '')}\n`);
  } else if ('data' in happening) {
    note(`[${happening.kind}] ${happening.data.toString()}`);
  } else {
    note(`[torpor] ${'text' in happening ? happening.text : `${happening.message} (${happening.code})`}`);
  }
}
