import { z } from 'zod';
import { LIMITS } from '../../limits.js';
import { PositiveDuration } from '../../values/duration.js';
import { Name } from '../../values/names.js';
import { declareCommand, WAKE_EVENTS } from '../declaration.js';
import { agentPolicy } from '../resources.js';
import { Failure, VmResult } from '../results.js';
import { CreateVm } from './create.js';

/** What each fork is created with, besides what it inherits. */
export const ForkOptions = z.strictObject(CreateVm.shape).omit({ vm: true, template: true, snapshot: true });

export const ForkCommand = ForkOptions.extend({
  vm: Name,
  count: z
    .int()
    .min(0)
    .max(LIMITS.forks)
    .optional()
    .describe('The default is 1, or the number of "names". With 0, it only takes the snapshot.'),
  names: z.array(Name).min(1).max(LIMITS.forks).optional().describe('Without them, names are made up.'),
  snapshot: Name.optional().describe("The name of the forks' snapshot. Without it, a name is made up."),
  snapshotTtl: PositiveDuration.optional().describe('By default the snapshot is deleted with its last fork.'),
}).refine(
  ({ names, count = names?.length }) => !names || (names.length === count && new Set(names).size === count),
  'give each fork a name of its own, or give only "count"',
);

export const ForkOutcome = z.union([
  z.object({ name: Name, ok: z.literal(true) }),
  Failure.extend({ name: Name }),
]);
export type ForkOutcome = z.infer<typeof ForkOutcome>;

/** Its REST route is written by hand, as a token may not choose the snapshot's name. */
export const vmFork = declareCommand({
  subject: 'vm.fork',
  summary: 'Start copies of a VM, which runs on or stays asleep. They do not wait for the store.',
  body: ForkCommand,
  result: VmResult.extend({
    snapshot: Name.describe('The snapshot that the forks started from.'),
    children: z.array(ForkOutcome).describe("One fork's failure does not stop the others."),
  }),
  events: ['snapshot.taken', 'snapshot.failed', 'vm.created', ...WAKE_EVENTS],
  lane: 'control',
  waitsForReplay: true,
  resources: ({ vm, names, secrets, snapshot, agents }) => [
    ...agentPolicy(agents),
    { kind: 'forks', vm, names },
    { kind: 'secrets', secrets },
    { kind: 'vmContents', vm },
    { kind: 'snapshotName', snapshot },
  ],
});
