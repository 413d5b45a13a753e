// `torpor try`: runs an agent as a plain process, for quick tests while writing it.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Command } from '@commander-js/extra-typings';
import type { AgentOutput } from '../../../../hosts/tools/try/in-memory-host.js';
import type { LocalAgent } from '../../../../hosts/tools/try/local-agent.js';
import { TorporError } from '../../../../schemas/errors.js';
import { MIB } from '../../../../schemas/limits.js';
import { decodeText, parse, quote } from '../../../../schemas/parsing/parse.js';
import { PositiveDuration } from '../../../../schemas/values/duration.js';
import { httpAppOf } from '../../../../schemas/values/http-app.js';
import { Name } from '../../../../schemas/values/names.js';
import { DEFAULT_OPTIONS, toArgv } from '../../../../schemas/values/options.js';
import { INTERRUPTED } from '../../failure.js';
import { collectVariable, commandOf, HTTP_HELP, httpFlag, integer, jsonOrText } from '../../flags/parsers.js';
import { interruption } from '../../interrupt.js';
import { bodyAsJson, formatError, note, printJsonLine, writeText } from '../../output/print.js';
import { requirePlatform } from '../../platform.js';

const MAX_UNREAD_BYTES = 8 * MIB;

const INPUT_HELP =
  'Each line is a message. /signal KEY [DATA] ends a wait, /cancel interrupts, /sleep suspends and resumes, and // starts a message with "/".';

export const tryCommand = new Command('try')
  .description('run an agent on this machine, with no VM and no bus, and send it each line of stdin')
  .usage('[options] -- command...')
  .argument('<command...>', 'starts the agent')
  .option('--http <port/path>', HTTP_HELP, httpFlag)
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
  .action(async (argv, { env = {}, secret: secrets = {}, http, maxAttempts, json, ...flags }) => {
    const command = toArgv(commandOf(argv), '/bin/sh');
    const app = httpAppOf({ http });
    if (app && app.path === undefined)
      throw new TorporError(
        'invalid_request',
        `--http needs the path to post each line to, as in ${app.port}/messages.`,
      );
    const timeout = parse(PositiveDuration, flags.timeout, '--timeout');
    for (const name of Object.keys(secrets)) parse(Name, name, "secret's name");
    const onOutput = (output: AgentOutput): void => {
      if (output.kind === 'failure' && output.code !== 'cancelled') process.exitCode = 1;
      printOutput(output, json ?? false);
    };
    const signal = interruption();
    const interrupted = once(signal, 'abort').then(() => undefined);
    const { LocalAgent } = await import('../../../../hosts/tools/try/local-agent.js');
    const agent = await LocalAgent.start({
      command,
      http,
      env,
      secrets,
      timeout,
      maxAttempts,
      onOutput,
      untilRoom,
    });
    try {
      if (process.stdin.isTTY) note(INPUT_HELP);
      const awaitedKey = await Promise.race([feedInput(agent), interrupted]);
      if (signal.aborted) process.exitCode = INTERRUPTED;
      if (awaitedKey !== undefined)
        throw new TorporError(
          'interrupted',
          `The input ended while the agent waits for ${quote(awaitedKey)}. Add a /signal line.`,
        );
    } finally {
      process.stdin.destroy();
      await agent.close();
    }
  });

/** Passes each line of stdin to the agent. Returns the key of a signal that the agent still waits for at the end. */
async function feedInput(agent: LocalAgent): Promise<string | undefined> {
  // Latin-1 keeps each byte, so that a line which is not UTF-8 is refused and not changed.
  const input = process.stdin.setEncoding('latin1');
  for await (const raw of createInterface({ input, crlfDelay: Infinity })) {
    const line = decodeText(Buffer.from(raw, 'latin1'), 'The input');
    const [, directive, key, data] = /^\/(\w+)(?:\s+(\S+)(?:\s+(.+))?)?\s*$/.exec(line) ?? [];
    // Piped lines come all at once, so /sleep waits, or it would overtake the messages before it.
    if (directive === 'sleep' && !process.stdin.isTTY) await agent.settled();
    if (directive === undefined) agent.send(Buffer.from(line.replace(/^\/\//, '/')));
    else if (directive === 'signal' && key !== undefined) agent.signal(key, jsonOrText(data));
    else if (directive === 'cancel') agent.cancel();
    else if (directive === 'sleep') await agent.sleep();
    else note(INPUT_HELP);
  }
  return agent.settled();
}

/** Node keeps in memory whatever a slow reader of a pipe has not taken yet. */
async function untilRoom(): Promise<void> {
  for (const stream of [process.stdout, process.stderr])
    if (stream.writableLength > MAX_UNREAD_BYTES) await once(stream, 'drain');
}

function printOutput(output: AgentOutput, json: boolean): void {
  if (output.kind === 'log') {
    writeText(process.stderr, output.text);
  } else if (json) {
    const { data, ...rest } = { data: undefined, ...output };
    printJsonLine({ ...rest, ...(data && bodyAsJson(data)) });
  } else if (output.kind === 'reply') {
    writeText(process.stdout, `${output.data.toString().replace(/\n$/, '')}\n`);
  } else if ('data' in output) {
    note(`[${output.kind}] ${output.data.toString()}`);
  } else {
    note(`[torpor] ${'text' in output ? output.text : formatError(output)}`);
  }
}
