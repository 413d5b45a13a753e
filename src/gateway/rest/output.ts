// A command's output as server-sent events.
import type { z } from 'zod';
import { Exit, Output } from '../../../schemas/requests/rest.js';
import type { Encoding } from '../../../schemas/commands/table.js';
import { type Command, CommandExitError, type CommandResult } from '../../client/index.js';
import type { Send } from './sse.js';

export const OUTPUT_EVENTS = { stdout: Output, stderr: Output, exit: Exit };
type Events = { [Name in keyof typeof OUTPUT_EVENTS]: z.output<(typeof OUTPUT_EVENTS)[Name]> };
type Stream = 'stdout' | 'stderr';

/** The id of a process's event is the offset that goes on after it. */
export async function streamOutput(
  send: Send<Events>,
  encoding: Encoding | undefined,
  start: (onData: (data: Uint8Array, stream: Stream) => Promise<void>) => Command,
): Promise<void> {
  const held: Record<Stream, Buffer> = { stdout: Buffer.alloc(0), stderr: Buffer.alloc(0) };
  const pass = async (stream: Stream, bytes: Buffer, heldBytes: number): Promise<void> => {
    const end = bytes.length - heldBytes;
    held[stream] = bytes.subarray(end);
    const id = command.offset === undefined ? undefined : command.offset - heldBytes;
    if (end > 0) await send(stream, { data: bytes.toString(encoding, 0, end) }, id);
  };
  const command = start((data, stream) => {
    const bytes = Buffer.concat([held[stream], data]);
    return pass(stream, bytes, encoding === 'base64' ? 0 : unfinishedBytes(bytes));
  });
  const { exitCode, signal, timedOut, truncated } = await endOf(command);
  for (const stream of ['stdout', 'stderr'] as const) await pass(stream, held[stream], 0);
  await send('exit', { exitCode, signal, timedOut, truncated });
}

/** Whatever its exit code. */
export function endOf(command: Command): Promise<CommandResult> {
  return command.wait().catch((error: unknown) => {
    if (error instanceof CommandExitError) return error;
    throw error;
  });
}

/** How many bytes at the end begin a character of UTF-8 whose rest has not come. */
export function unfinishedBytes(bytes: Uint8Array): number {
  for (let back = 1; back <= 3; back++) {
    const byte = bytes.at(-back) ?? 0;
    if (byte < 0x80) return 0;
    if (byte >= 0xc0) return back < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? back : 0;
  }
  return 0;
}
