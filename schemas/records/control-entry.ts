// A command in a VM's control lane. This is a stored format.
import { z } from 'zod';
import type { VmCommand } from '../commands/table.js';
import { Cause } from './cause.js';

/** The reader checks `command` later, as the host that queued it may know commands that the reader does not. */
export const StoredControlEntry = z.object({
  format: z.literal(1),
  cause: Cause,
  command: z.object({ subject: z.string(), body: z.unknown().optional() }),
});
export type StoredControlEntry = z.infer<typeof StoredControlEntry>;

export interface ControlEntry {
  format: 1;
  cause: Cause;
  command: VmCommand;
}
