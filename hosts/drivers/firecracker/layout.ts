import { z } from 'zod';
import { Platform, Shape } from '../../../schemas/guest/machine.js';
import { Extent } from '../../snapshots/extents/extents.js';
import { JailLayout } from './jail.js';

/** Kept in the machine's folder, for the worker that adopts it. */
export const Layout = z.object({
  format: z.literal(1),
  shape: Shape,
  platform: Platform,
  jail: JailLayout,
  /** The pages that differed from the template at the load, or at the last capture. `count` names their file. */
  saved: z.object({ count: z.int(), extents: z.array(Extent) }),
});
export type Layout = z.infer<typeof Layout>;

export function savedFileOf({ saved }: Layout): string {
  return `memory.saved-${saved.count}`;
}
