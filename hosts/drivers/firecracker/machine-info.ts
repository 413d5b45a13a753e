import { z } from 'zod';
import { Extent } from '../../snapshots/extents/extents.js';
import { MachineInfo } from '../machine-folder.js';
import { JailInfo } from './jail.js';

/** The contents of `firecracker.json` in a machine's folder, for the worker that adopts the machine. */
export const FirecrackerInfo = MachineInfo.extend({
  jail: JailInfo,
  /** The pages that differed from the template at the load, or at the last capture. `count` names their file. */
  saved: z.object({ count: z.int(), extents: z.array(Extent) }),
});
export type FirecrackerInfo = z.infer<typeof FirecrackerInfo>;

export function savedFileOf({ saved }: FirecrackerInfo): string {
  return `memory.saved-${saved.count}`;
}
