// How a guest's kernel can end, and why an agent is started again.
import { z } from 'zod';

/** `supervisor`: the supervisor in a guest of protocol 1 ended, which reboots that guest. */
export const GuestEnd = z.enum(['panic', 'reboot', 'power_off', 'halt', 'supervisor']);
export type GuestEnd = z.infer<typeof GuestEnd>;

export const RestartReason = z.enum([
  'exited',
  'out_of_memory',
  'power_off',
  'reboot',
  'timeout',
  'stale_effect',
  'replaced',
]);
export type RestartReason = z.infer<typeof RestartReason>;

/** Some restarts of an agent, all for one reason. It has none of the agent's output, which may be secret. */
export const Restarts = z.object({
  reason: RestartReason,
  count: z.int().min(1).describe('How many restarts this stands for.'),
  exitCode: z.int().min(0).max(255).optional().describe('Of the latest, unless Torpor stopped the agent.'),
  signal: z.string().max(16).optional().describe('The signal that ended the latest, if one did.'),
});
export type Restarts = z.infer<typeof Restarts>;
