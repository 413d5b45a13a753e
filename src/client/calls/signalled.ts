import { z } from 'zod';
import { WasWaiting } from '../../../schemas/commands/results.js';
import { Vm } from '../../../schemas/values/views.js';

/** A VM after a signal. If `wasWaiting` is false, the signal is stored for the next wait on its key. */
export type Signalled = Vm & { wasWaiting?: boolean | undefined };

export const Signalled: z.ZodType<Signalled> = z
  .object({ vm: Vm, wasWaiting: WasWaiting.optional() })
  .transform(({ vm, ...more }) => ({ ...vm, ...more }));
