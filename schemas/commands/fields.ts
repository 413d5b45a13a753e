// Fields that several commands share, or that events repeat.
import { z } from 'zod';
import { PositiveDuration } from '../values/duration.js';
import { Name } from '../values/names.js';

export const deleteAfter = PositiveDuration.optional().describe(
  'Delete the VM this long from now, whatever it is doing, unless an update sets this again. Forks do not inherit it.',
);

export const caller = Name.optional().describe(
  'A gateway sets this to the name of a token that is not an admin. The host then opens no private address, and widens no network policy that someone else set.',
);

export const Encoding = z.enum(['utf8', 'base64']);
export type Encoding = z.infer<typeof Encoding>;

export const ProcessAction = z.enum(['list', 'attach', 'signal', 'stop']);

export const VERDICT_CHARACTERS = 500;
export const Verdict = z.object({
  race: Name.optional().describe('The same for all branches of one race.'),
  verdict: z.enum(['won', 'lost', 'failed', 'stopped']),
  score: z.number().optional(),
  reason: z.string().max(VERDICT_CHARACTERS).optional(),
});
export type Verdict = z.infer<typeof Verdict>;
