import { z } from 'zod';
import { Encoding } from './commands.js';
import { Effect } from './effects.js';
import { ErrorBody } from './errors.js';
import { Name } from './names.js';
import { Snapshot, Vm } from './views.js';

export const ExecExit = z.object({
  exitCode: z.int().min(0).max(255).describe("128 plus the signal's number if a signal ended it."),
  signal: z.string().max(16).nullable(),
  timedOut: z.boolean(),
});
export type ExecExit = z.infer<typeof ExecExit>;

export const ExecOutput = ExecExit.extend({
  stdout: z.string(),
  stderr: z.string(),
  encoding: Encoding,
  truncated: z.boolean().describe('Output was cut to fit. A live exec has no such limit.'),
});
export type ExecOutput = z.infer<typeof ExecOutput>;

export const Failure = z.object({ ok: z.literal(false), error: ErrorBody });
export type Failure = z.infer<typeof Failure>;

export const Result = z.discriminatedUnion('ok', [
  z.object({
    ok: z.literal(true),
    vm: Vm.optional(),
    snapshot: Snapshot.optional(),
    memoryLost: z.boolean().optional().describe('True after a restore with "boot".'),
    message: Name.nullable().optional().describe('The id of the message that was cancelled or sent again.'),
    effect: Effect.omit({ result: true }).optional(),
    versions: z.array(z.int()).optional().describe('Of the template, which were deleted.'),
    ...ExecOutput.partial().shape,
  }),
  Failure,
]);
export type Result = z.infer<typeof Result>;
