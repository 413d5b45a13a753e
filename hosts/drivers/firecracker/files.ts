// The files in a Firecracker machine's folder.
import { z } from 'zod';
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
  /** A disk that was left beside a snapshot, until it has been checked. */
  takenDisk: 'disk.taken',
  /** Reflinked copies of the disk, as it was in the previous capture and in the latest. */
  previousDisk: 'disk.previous',
  frozenDisk: 'disk.frozen',
  /** This file exists from a capture's pause until it is kept. A diff could then miss changes. */
  needsFull: 'needs-full',
} as const;

/** The contents of `firecracker.json` in a machine's folder, for the worker that adopts the machine. */
export const FirecrackerInfo = MachineInfo.extend({
  /** `root` is relative to the machine's folder. Without the jailer there is no `uid`. */
  jail: z.object({ root: z.string(), uid: z.int().nullable() }),
});
export type FirecrackerInfo = z.infer<typeof FirecrackerInfo>;
