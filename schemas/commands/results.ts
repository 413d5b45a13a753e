// The parts of results that several commands share.
import { z } from 'zod';
import { Encoding } from './fields.js';
import { Effect } from '../values/effects.js';
import { ErrorBody } from '../errors.js';
import { Name } from '../values/names.js';
import { ExecExit, Process } from '../guest/processes.js';
import { Snapshot, Vm } from '../values/views.js';

/** The VM as the command left it. */
export const VmResult = z.object({ vm: Vm });

export const ExecOutput = ExecExit.extend({
  stdout: z.string(),
  stderr: z.string(),
  encoding: Encoding,
  truncated: z.boolean().describe('Output was cut to fit. A live exec has no such limit.'),
});
export type ExecOutput = z.infer<typeof ExecOutput>;

export const ExecResult = VmResult.extend(ExecOutput.shape);

/** Both fields are absent unless the VM's state was replaced. */
export const Replaced = z.object({
  replaced: Name.optional().describe('The kept snapshot that has the state from before.'),
  replacedError: ErrorBody.optional().describe(
    "Why the state from before could not be captured, so that it is only the VM's last snapshot.",
  ),
});
export type Replaced = z.infer<typeof Replaced>;

/** What the REST API answers after a restore or a promotion. */
export const RestoredVm = Vm.extend(Replaced.shape);

export const WasWaiting = z
  .boolean()
  .describe('The signal ended a wait. If false, it is stored for the next wait on its key.');

export const Failure = z.object({ ok: z.literal(false), error: ErrorBody });
export type Failure = z.infer<typeof Failure>;

// OLD-API: use PublishedResult or CommandResult from table.ts.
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
