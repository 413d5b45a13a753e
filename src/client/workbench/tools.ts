// Runs the programs of schemas/guest/tools.ts.
import { PassThrough } from 'node:stream';
import { type ErrorCode, TorporError } from '../../../schemas/errors.js';
import { type Input, runLive, writeTo } from '../calls/live-exec.js';
import type { RequestOptions } from '../calls/options.js';
import { type VmContext, withContextSignal } from '../calls/vm-context.js';

const SAID_CHARACTERS = 1000;

const FAULTS: [RegExp, ErrorCode, remedy: string][] = [
  [
    /^torpor: cannot enter /,
    'command_failed',
    `That is the VM's cwd. Mend it with "torpor vm exec --cwd /", or give the VM another.`,
  ],
  [/No such file or directory$/, 'not_found', 'Check the path.'],
  [
    /(Permission denied|Operation not permitted|Read-only file system)$/,
    'forbidden',
    'Check the path and the user.',
  ],
  [/Stale file handle$/, 'conflict', 'It changed meanwhile: try again.'],
  [/(File exists|Directory not empty)$/, 'conflict', 'Remove what is there first.'],
  [/No space left on device$/, 'too_large', "Free some of the VM's disk."],
  [/(Is a|Not a) directory$/, 'invalid_request', 'Check the path.'],
];

export interface ToolOptions extends Omit<RequestOptions, 'id'> {
  /** The default is root. */
  user?: string | undefined;
}

export interface ToolStreams {
  stdin?: Input | undefined;
  onStdout?: (data: Buffer) => unknown;
}

export async function runTool(
  context: VmContext,
  command: string[],
  { user, wait, signal, traceparent }: ToolOptions,
  { stdin = [], onStdout }: ToolStreams = {},
): Promise<void> {
  let said = '';
  const onOutput = (stream: string, data: Buffer): unknown =>
    stream === 'stdout' ? onStdout?.(data) : (said = (said + data.toString()).slice(-SAID_CHARACTERS));
  const body = { vm: context.name, command, user, timeout: 'never' };
  const asked = withContextSignal(context, { wait, signal, traceparent });
  const { exitCode, truncated } = await runLive(context.bus, body, { stdin, onOutput }, asked).ended;
  if (exitCode !== 0) throw toolError(context, said || `the work on its files ended with code ${exitCode}`);
  if (truncated)
    throw new TorporError('timeout', 'The VM heard nothing from this client for 30 s. Try again.');
}

export function toolError({ name }: VmContext, said: string): TorporError {
  const text = said.trim().replace(/\.$/, '');
  const [, code = 'command_failed', remedy = ''] = FAULTS.find(([pattern]) => pattern.test(text)) ?? [];
  return new TorporError(
    code,
    `In ${name}: ${text.replace('Stale file handle', 'not as expected')}. ${remedy}`.trim(),
  );
}

/** Ends only when the tool has succeeded. To leave the loop kills it. */
export async function* toolOutput(
  context: VmContext,
  command: string[],
  options: ToolOptions,
  stdin?: Input,
): AsyncGenerator<Buffer> {
  const [output, leaving] = [new PassThrough(), new AbortController()];
  const streams = { stdin, onStdout: (data: Buffer) => writeTo(output, data) };
  const done = runTool(context, command, withContextSignal(context, options, leaving.signal), streams).then(
    () => output.end(),
    (error: unknown) => output.destroy(error instanceof Error ? error : new Error(String(error))),
  );
  try {
    yield* output as AsyncIterable<Buffer>;
  } finally {
    leaving.abort();
    await done;
  }
}
