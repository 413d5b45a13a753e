import { z } from 'zod';
import { durationMs, PositiveDuration } from '../../values/duration.js';
import { Name } from '../../values/names.js';
import { declareCommand } from '../declaration.js';
import { VmResult } from '../results.js';

export const DEFAULT_LOCK_EXPIRY = '30s';

export const LockVm = z.strictObject({
  vm: Name,
  holder: Name.describe('A name that the caller makes up.'),
  action: z.enum(['take', 'renew', 'release']),
  expiry: PositiveDuration.refine((text) => durationMs(text) <= durationMs('1h'), 'must be at most 1h')
    .optional()
    .describe(
      `How long the holder keeps its place without a renewal. The default is "${DEFAULT_LOCK_EXPIRY}".`,
    ),
});
export type LockVm = z.infer<typeof LockVm>;

export const vmLock = declareCommand({
  subject: 'vm.lock',
  summary: "Take, renew or release a place in the queue in which a VM's attempts take turns.",
  body: LockVm,
  result: VmResult.extend({
    ahead: z
      .int()
      .optional()
      .describe('How many holders come first. At 0 the caller has the lock. Absent after "release".'),
  }),
  events: [],
  lane: 'control',
  resources: ({ vm }) => [{ kind: 'vm', vm }],
});
