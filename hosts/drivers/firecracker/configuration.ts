// The API requests that configure Firecracker for a boot or a restore.
import type { MachineSize } from '../../../schemas/guest/machine.js';
import { KERNEL_LINE } from '../kernel-line.js';
import { GUEST } from '../../network/addresses.js';
import type { CpuBaseline } from './cpu.js';
import { FILE } from './files.js';

/** The name of the set of devices that `bootRequests` builds. A change of the devices needs a new name. */
export const DEVICES = 'mmio-1';

/** A guest boots with enough memory for an agent of the default size. The rest is hot-plugged from a pool. */
const BOOT_MEMORY_MIB = 384;
/** The guest takes pool memory in blocks, and Firecracker gives the pool to KVM in slots. */
export const BLOCK_MIB = 2;
export const SLOT_MIB = 128;
const CONSOLE_BYTES = 65_536;
const HOUR_MS = 3_600_000;

export type PutRequest = [path: string, body: object];

export function memoryOf({ memoryMib }: MachineSize): { bootMib: number; poolMib: number } {
  const bootMib = Math.min(memoryMib, BOOT_MEMORY_MIB);
  return { bootMib, poolMib: roundUp(memoryMib - bootMib, SLOT_MIB) };
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}

/** Limits the guest's console to one burst, and then 1 KiB an hour. Output beyond the limit is dropped. */
const SERIAL: PutRequest = [
  '/serial',
  { rate_limiter: { one_time_burst: CONSOLE_BYTES, size: 1024, refill_time: HOUR_MS } },
];

export function bootRequests(
  size: MachineSize,
  { baseline, hasDiscard }: { baseline: CpuBaseline; hasDiscard: boolean },
): PutRequest[] {
  const { bootMib, poolMib } = memoryOf(size);
  const kernelLine = [
    ...KERNEL_LINE,
    'reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce',
    'memhp_default_state=online torpor_channel=vsock',
  ];
  const drive = (name: 'system' | 'root' | 'disk'): PutRequest => [
    `/drives/${name}`,
    {
      drive_id: name,
      path_on_host: FILE[name],
      is_root_device: false,
      is_read_only: name !== 'disk',
      // The guest's flushes need not reach the host's disk: only a snapshot lasts.
      cache_type: 'Unsafe',
      io_engine: 'Sync',
      ...(hasDiscard && name === 'disk' && { discard: true }),
    },
  ];
  const machine = {
    vcpu_count: size.vcpus,
    mem_size_mib: bootMib,
    smt: false,
    track_dirty_pages: true,
    cpu_template: baseline.builtIn,
  };
  const boot = {
    kernel_image_path: FILE.kernel,
    initrd_path: FILE.initramfs,
    boot_args: kernelLine.join(' '),
  };
  const pool = { total_size_mib: poolMib, block_size_mib: BLOCK_MIB, slot_size_mib: SLOT_MIB };
  const requests: (PutRequest | false)[] = [
    SERIAL,
    ['/machine-config', machine],
    baseline.custom !== undefined && ['/cpu-config', baseline.custom],
    ['/boot-source', boot],
    drive('system'),
    drive('root'),
    drive('disk'),
    ['/network-interfaces/eth0', { iface_id: 'eth0', host_dev_name: GUEST.tap, guest_mac: GUEST.mac }],
    ['/vsock', { guest_cid: 3, uds_path: FILE.vsock }],
    poolMib > 0 && ['/hotplug/memory', pool],
  ];
  return requests.filter((request) => request !== false);
}

const LOAD = {
  snapshot_path: FILE.devices,
  mem_backend: { backend_type: 'File', backend_path: FILE.memory },
  // This setting is not inherited from the snapshot.
  track_dirty_pages: true,
  resume_vm: false,
};
export const LOAD_REQUESTS: PutRequest[] = [SERIAL, ['/snapshot/load', LOAD]];
