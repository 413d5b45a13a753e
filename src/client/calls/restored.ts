import { z } from 'zod';
import { Replaced } from '../../../schemas/commands/results.js';
import { Vm } from '../../../schemas/values/views.js';

/** A VM after a restore or a promotion. If its state was replaced, `replaced` names the snapshot that has the old one. */
export type Restored = Vm & Replaced;

export const Restored: z.ZodType<Restored> = z
  .object({ vm: Vm, ...Replaced.shape })
  .transform(({ vm, ...replaced }) => ({ ...vm, ...replaced }));
