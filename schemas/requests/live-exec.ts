// The requests with which a client reads, writes and signals a command while it runs.
import { z } from 'zod';
import { LIMITS } from '../limits.js';
import { Signal, TerminalSize } from '../guest/processes.js';

/** Only the length is checked, because a pattern over this much text is slow in an emulated guest. */
const Piece = z
  .string()
  .max(Math.ceil(LIMITS.livePieceBytes / 3) * 4)
  .describe('Base64.');

/** Every request can be repeated: the index says what the sender already has. */
export const LiveRequest = z.discriminatedUnion('op', [
  z.strictObject({ op: z.literal('read'), index: z.int().min(0) }),
  z.strictObject({ op: z.literal('write'), index: z.int().min(0), data: Piece, end: z.boolean().optional() }),
  z.strictObject({ op: z.literal('kill') }),
  z.strictObject({ op: z.literal('signal'), index: z.int().min(0), signal: Signal }),
  z.strictObject({ op: z.literal('resize'), ...TerminalSize.shape }),
]);
export type LiveRequest = z.infer<typeof LiveRequest>;

export const LiveResponse = z.object({
  ok: z.literal(true),
  output: z
    .object({
      stream: z.enum(['stdout', 'stderr']),
      data: Piece,
      offset: z.int().optional().describe('How many bytes an attached process wrote before this piece.'),
    })
    .optional(),
  end: z.boolean().optional().describe('There is no more output, or the command takes no more input.'),
  again: z.boolean().optional().describe('Nothing happened yet. Send the same request again.'),
});
export type LiveResponse = z.infer<typeof LiveResponse>;
