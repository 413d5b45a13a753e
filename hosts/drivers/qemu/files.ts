// The files in a QEMU machine's folder.
import { z } from 'zod';
import { Extent } from '../../snapshots/extents/extents.js';
import { MachineInfo } from '../machine-folder.js';

/** QEMU gets only these relative names, which keeps users' paths out of its option syntax. */
export const FILE = {
  info: 'qemu.json',
  memory: 'memory.base',
  /** Lists the ranges that map-pages.c is to map, from files whose names begin with `savedMemory`. */
  toMap: 'memory.moves',
  savedMemory: 'memory.saved',
  mapper: 'map-pages.so',
  mapperSocket: 'mapper.sock',
  system: 'system',
  root: 'root',
  disk: 'disk.base',
  initramfs: 'initramfs',
  /** The names of a snapshot's disk layers begin with this. */
  savedDisk: 'disk.saved',
  qmp: 'qmp.sock',
  channel: 'channel.sock',
} as const;

export function overlayFile(number: number): string {
  return number === 0 ? 'disk.qcow2' : `disk-${number}.qcow2`;
}

/** The contents of `qemu.json`. */
export const QemuInfo = MachineInfo.extend({
  /** False for a machine that was restored from a snapshot. */
  booted: z.boolean(),
  /** The layers under the overlays. Without the list there is at most one, `FILE.savedDisk`, with these extents. */
  savedLayers: z.array(z.object({ file: z.string(), extents: z.array(Extent) })).optional(),
  savedDisk: z.array(Extent),
});
export type QemuInfo = z.infer<typeof QemuInfo>;
