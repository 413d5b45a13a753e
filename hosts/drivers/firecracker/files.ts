// The files in a Firecracker machine's folder.
import { z } from 'zod';
import { Extent } from '../../snapshots/extents/extents.js';
import { MachineInfo } from '../machine-folder.js';

/** A snapshot holds the paths of its drives and its vsock, so these names are the same in every machine. */
export const FILE = {
  info: 'firecracker.json',
  api: 'api.sock',
  vsock: 'v.sock',
  kernel: 'kernel',
  initramfs: 'initramfs',
  system: 'system',
  root: 'root',
  disk: 'disk',
  devices: 'devices',
  memory: 'memory',
  devicesOut: 'devices.out',
  memoryOut: 'memory.out',
  baseDisk: 'disk.base',
  baseMemory: 'memory.base',
  /** While this file exists, a diff could miss pages, so the next capture takes a full snapshot. */
  needsFull: 'needs-full',
} as const;

/** The contents of `firecracker.json` in a machine's folder, for the worker that adopts the machine. */
export const FirecrackerInfo = MachineInfo.extend({
  /** `root` is relative to the machine's folder. Without the jailer there is no `uid`. */
  jail: z.object({ root: z.string(), uid: z.int().nullable() }),
  /** The pages that differed from the template at the load, or at the last capture. `count` names their file. */
  saved: z.object({ count: z.int(), extents: z.array(Extent) }),
});
export type FirecrackerInfo = z.infer<typeof FirecrackerInfo>;

export function savedFileOf({ saved }: FirecrackerInfo): string {
  return `memory.saved-${saved.count}`;
}
