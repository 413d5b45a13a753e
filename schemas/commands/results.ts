// The parts of results that several commands share.
import { z } from 'zod';
import { Encoding } from './fields.js';
import { ErrorBody } from '../errors.js';
import { Name } from '../values/names.js';
import { ExecExit } from '../guest/processes.js';
import { Vm } from '../values/views.js';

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

export const WentBackTo = z
  .object({ snapshot: Name, takenAt: z.iso.datetime() })
  .describe('The snapshot that a restore with "at" chose.');
export type WentBackTo = z.infer<typeof WentBackTo>;

/** What the REST API answers after a restore or a promotion. */
export const RestoredVm = Vm.extend({ ...Replaced.shape, wentBackTo: WentBackTo.optional() });

export const Failure = z.object({ ok: z.literal(false), error: ErrorBody });
export type Failure = z.infer<typeof Failure>;
