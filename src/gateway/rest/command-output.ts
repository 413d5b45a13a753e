// Streams a command's output as server-sent events.
import { Exit, Output } from '../../../schemas/requests/rest.js';
import type { Encoding } from '../../../schemas/commands/fields.js';
import { type Command, CommandExitError, type CommandResult } from '../../client/index.js';
import type { SendEvent } from './sse.js';

export const OUTPUT_EVENTS = { stdout: Output, stderr: Output, exit: Exit };
type Stream = 'stdout' | 'stderr';

/** For a background process, each event's id is the offset at which a client can resume after that event. */
export async function streamOutput(
  send: SendEvent<typeof OUTPUT_EVENTS>,
  encoding: Encoding | undefined,
  start: (onData: (data: Uint8Array, stream: Stream) => Promise<void>) => Command,
): Promise<void> {
  // The start of a UTF-8 character that is split between two pieces is kept back until the rest comes.
  const unfinished: Record<Stream, Buffer> = { stdout: Buffer.alloc(0), stderr: Buffer.alloc(0) };
  const sendOutput = async (stream: Stream, bytes: Buffer, keepBytes: number): Promise<void> => {
    const end = bytes.length - keepBytes;
    unfinished[stream] = bytes.subarray(end);
    const id = command.offset === undefined ? undefined : command.offset - keepBytes;
    if (end > 0) await send(stream, { data: bytes.toString(encoding, 0, end) }, id);
  };
  const command = start((data, stream) => {
    const bytes = Buffer.concat([unfinished[stream], data]);
    return sendOutput(stream, bytes, encoding === 'base64' ? 0 : unfinishedBytes(bytes));
  });
  const { exitCode, signal, timedOut, truncated } = await waitForExit(command);
  for (const stream of ['stdout', 'stderr'] as const) await sendOutput(stream, unfinished[stream], 0);
  await send('exit', { exitCode, signal, timedOut, truncated });
}

/** Waits for the command to end. An exit code other than 0 is a result here, not an error. */
export function waitForExit(command: Command): Promise<CommandResult> {
  return command.wait().catch((error: unknown) => {
    if (error instanceof CommandExitError) return error;
    throw error;
  });
}

/** Counts the bytes at the end that are the start of an incomplete UTF-8 character. */
export function unfinishedBytes(bytes: Uint8Array): number {
  for (let back = 1; back <= 3; back++) {
    const byte = bytes.at(-back) ?? 0;
    if (byte < 0x80) return 0;
    if (byte >= 0xc0) return back < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? back : 0;
  }
  return 0;
}
