import { z } from 'zod';
import { Encoding } from './table.js';
import { Effect } from '../values/effects.js';
import { ErrorBody } from '../errors.js';
import { Name } from '../values/names.js';
import { ExecExit, Process } from '../guest/processes.js';
import { Snapshot, Vm } from '../values/views.js';

export const ExecOutput = ExecExit.extend({
  stdout: z.string(),
  stderr: z.string(),
  encoding: Encoding,
  truncated: z.boolean().describe('Output was cut to fit. A live exec has no such limit.'),
});
export type ExecOutput = z.infer<typeof ExecOutput>;

export const Replaced = z.object({
  replaced: Name.optional().describe('The kept snapshot that has the state from before.'),
  replacedError: ErrorBody.optional().describe("Why that is only the VM's last snapshot."),
});
export type Replaced = z.infer<typeof Replaced>;

export const WasWaiting = z
  .boolean()
  .describe('The signal ended a wait. If false, it is stored for the next wait on its key.');

export const Failure = z.object({ ok: z.literal(false), error: ErrorBody });
export type Failure = z.infer<typeof Failure>;

export const Result = z.discriminatedUnion('ok', [
  z.object({
    ok: z.literal(true),
    vm: Vm.optional(),
    snapshot: Snapshot.optional(),
    memoryLost: z.boolean().optional().describe('True after a restore with "boot".'),
    ...Replaced.shape,
    ahead: z
      .int()
      .optional()
      .describe('For "vm.lock": how many holders come first. At 0 the caller has the lock.'),
    wasWaiting: WasWaiting.optional(),
    message: Name.nullable().optional().describe('The id of the message that was cancelled or sent again.'),
    effect: Effect.omit({ result: true }).optional(),
    versions: z.array(z.int()).optional().describe('Of the template, which were deleted.'),
    processes: z.array(Process).optional().describe('Those that were listed, or the one that was named.'),
    ...ExecOutput.partial().shape,
  }),
  Failure,
]);
export type Result = z.infer<typeof Result>;
