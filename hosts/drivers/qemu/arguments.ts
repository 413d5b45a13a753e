import type { Shape } from '../../../schemas/machine.js';
import type { BootFiles } from '../driver.js';
import { markOf } from '../vmm-process.js';

/** Names within a machine's folder. Relative names keep users' paths out of QEMU's option syntax. */
export const FILE = {
  layout: 'machine.json',
  memory: 'memory.base',
  system: 'system',
  baseDisk: 'disk.base',
  savedDisk: 'disk.saved',
  savedIndex: 'disk.saved.qcow2',
  overlay: 'disk.qcow2',
  qmp: 'qmp.sock',
  channel: 'channel.sock',
} as const;

/** Names what `commonArguments` builds. A snapshot loads only into the same devices, so a change needs a new name. */
export const DEVICES = 'microvm-1';

/** x86-64-v2 with AES, spelled out so that it is the same on every host. */
export const CPU = 'qemu64,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+aes,+pclmulqdq';

export function bootArguments(folder: string, shape: Shape, accelerator: string, files: BootFiles): string[] {
  const kernelLine = [
    'console=ttyS0 quiet panic=-1 reboot=t',
    // Nothing may write to memory without cause, as each written page is stored with the sleeping VM.
    // A freed page goes back to zeros, which are not stored.
    'transparent_hugepage=never init_on_free=1 init_on_alloc=0 nowatchdog',
    'no_timer_check cryptomgr.notests',
    // An emulated CPU does not speculate, and the kernel hangs if it must calibrate the clock itself.
    ...(accelerator === 'tcg' ? [`mitigations=off tsc=reliable tsc_early_khz=${files.tscKhz}`] : []),
  ];
  return [
    ...commonArguments(folder, shape, accelerator, { shared: true, hasSavedDisk: false }),
    ...[
      '-serial',
      'file:console.log',
      '-kernel',
      files.kernel,
      '-initrd',
      'initramfs',
      '-append',
      kernelLine.join(' '),
    ],
  ];
}

export function restoreArguments(
  folder: string,
  shape: Shape,
  accelerator: string,
  hasSavedDisk: boolean,
): string[] {
  return [
    ...commonArguments(folder, shape, accelerator, { shared: false, hasSavedDisk }),
    // A guest could fill the host's disk through a console that is kept.
    ...['-serial', 'null', '-incoming', 'defer'],
  ];
}

/** There is no balloon on purpose: inflating one punches holes in the template that other VMs have mapped. */
function commonArguments(
  folder: string,
  { vcpus, memoryMib }: Shape,
  accelerator: string,
  { shared, hasSavedDisk }: { shared: boolean; hasSavedDisk: boolean },
): string[] {
  const file = (filename: string): object => ({ driver: 'file', filename, locking: 'off' });
  const readOnly = (filename: string): object => ({ driver: 'raw', 'read-only': true, file: file(filename) });
  const base = readOnly(FILE.baseDisk);
  const saved = {
    driver: 'qcow2',
    'read-only': true,
    file: file(FILE.savedIndex),
    'data-file': file(FILE.savedDisk),
    backing: base,
  };
  // The guest's flushes need not reach the host's disk: only a snapshot lasts.
  const root = {
    driver: 'qcow2',
    cache: { 'no-flush': true },
    file: file(FILE.overlay),
    backing: hasSavedDisk ? saved : base,
  };
  return [
    ...['-name', markOf(folder), '-S', '-nodefaults', '-no-user-config', '-display', 'none', '-no-reboot'],
    ...['-sandbox', 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny'],
    ...['-M', 'microvm,memory-backend=ram', '-accel', accelerator === 'tcg' ? 'tcg,tb-size=64' : accelerator],
    ...['-cpu', CPU, '-smp', String(vcpus), '-m', `${memoryMib}M`],
    ...[
      '-object',
      `memory-backend-file,id=ram,size=${memoryMib}M,mem-path=${FILE.memory},share=${shared ? 'on' : 'off'}`,
    ],
    ...['-global', 'migration.send-configuration=off'],
    ...['-blockdev', JSON.stringify({ 'node-name': 'system', ...readOnly(FILE.system) })],
    ...['-blockdev', JSON.stringify({ 'node-name': 'root', ...root })],
    ...['-device', 'virtio-blk-device,drive=system', '-device', 'virtio-blk-device,drive=root'],
    ...['-chardev', `socket,id=channel,path=${FILE.channel},server=on,wait=off`],
    ...['-device', 'virtio-serial-device,max_ports=2', '-device', 'virtserialport,chardev=channel,nr=1'],
    ...['-qmp', `unix:${FILE.qmp},server=on,wait=off`],
  ];
}
