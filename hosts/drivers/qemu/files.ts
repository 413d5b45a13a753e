// The files in a QEMU machine's folder.
import { z } from 'zod';
import { Extent } from '../../snapshots/extents/extents.js';
import { MachineInfo } from '../machine-folder.js';

/** QEMU gets only these relative names, which keeps users' paths out of its option syntax. */
export const FILE = {
  info: 'qemu.json',
  memory: 'memory.base',
  savedMemory: 'memory.saved',
  /** Lists the extents of `savedMemory` to map. map-pages.c renames it to `mapped` when it has mapped them. */
  toMap: 'memory.extents',
  mapped: 'memory.mapped',
  mapper: 'map-pages.so',
  system: 'system',
  root: 'root',
  disk: 'disk.base',
  initramfs: 'initramfs',
  savedDisk: 'disk.saved',
  savedIndex: 'disk.saved.qcow2',
  overlay: 'disk.qcow2',
  qmp: 'qmp.sock',
  channel: 'channel.sock',
} as const;

/** The contents of `qemu.json`. `booted` is false for a machine that was restored from a snapshot. */
export const QemuInfo = MachineInfo.extend({ booted: z.boolean(), savedDisk: z.array(Extent) });
export type QemuInfo = z.infer<typeof QemuInfo>;
