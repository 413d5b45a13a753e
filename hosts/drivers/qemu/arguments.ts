// Builds QEMU's command line for a boot or a restore.
import type { BootFiles } from '../driver.js';
import { CONSOLE_TAIL_BYTES } from '../guest-end.js';
import { kernelLineOn } from '../kernel-line.js';
import { GUEST } from '../../network/addresses.js';
import { markOf } from '../vmm-process.js';
import { diskNode, overlayFileNode, readOnlyNode } from './block-nodes.js';
import { BARE_MACHINE, QUEUE_OVERRIDE } from './cpu.js';
import { FILE, type QemuInfo } from './files.js';
import { CONSOLE_DEVICE } from './guest-watch.js';
import { PRINT_TIMER_RATE } from './timer-check.js';

/** Names the set of devices in `commonArguments`. A change needs a new name, as a snapshot fits only one set. */
export const DEVICES = 'microvm-1';

/** A network card that offloaded work to the host would tie a snapshot to hosts that have a tap device. */
const NO_OFFLOADS = [
  'csum',
  'gso',
  'guest_csum',
  'guest_tso4',
  'guest_tso6',
  'guest_ecn',
  'guest_ufo',
  'host_tso4',
  'host_tso6',
  'host_ecn',
  'host_ufo',
  'guest_announce',
].map((name) => `${name}=off`);

/** What this host and its QEMU support. A guest sees the same devices either way. */
export interface HostFeatures {
  /** Without a tap device, a guest's network card leads nowhere. */
  hasTap: boolean;
  hasQueueOverride: boolean;
}

export async function bootArguments(
  folder: string,
  info: QemuInfo,
  host: HostFeatures,
  files: BootFiles,
): Promise<string[]> {
  const kernelLine = [...kernelLineOn(info.platform), 'reboot=t'];
  // An emulated CPU does not speculate, and the kernel hangs if it must calibrate the clock itself.
  if (info.platform.accelerator === 'tcg')
    kernelLine.push(
      `mitigations=off tsc=reliable tsc_early_khz=${await files.measureTscKhz()}`,
      PRINT_TIMER_RATE,
    );
  return [
    commonArguments(folder, info, host),
    ['-chardev', 'file,id=console,path=/dev/stdout,append=on', '-serial', 'chardev:console'],
    ['-kernel', files.kernel, '-initrd', FILE.initramfs, '-append', kernelLine.join(' ')],
  ].flat();
}

export function restoreArguments(folder: string, info: QemuInfo, host: HostFeatures): string[] {
  // The console goes to a ring in memory, because a guest could fill the host's disk through it.
  const ring = `ringbuf,id=${CONSOLE_DEVICE},size=${CONSOLE_TAIL_BYTES}`;
  return [
    commonArguments(folder, info, host),
    ['-chardev', ring, '-serial', `chardev:${CONSOLE_DEVICE}`],
    ['-no-shutdown', '-incoming', 'defer'],
  ].flat();
}

/**
 * The emulated CPUs of one VM share a thread. With a thread each, one CPU can run a stale translation of code that
 * another has just rewritten, and the guest's kernel, which patches its own code, then panics.
 */
function emulator(vcpus: number): string {
  return `tcg,tb-size=64${vcpus > 1 ? ',thread=single' : ''}`;
}

/** There is no balloon on purpose: inflating one punches holes in the template that other VMs have mapped. */
function commonArguments(
  folder: string,
  { shape: size, platform, booted: isFreshBoot }: QemuInfo,
  { hasTap, hasQueueOverride }: HostFeatures,
): string[] {
  const { vcpus, memoryMib } = size;
  const { accelerator, cpu } = platform;
  const memory = `memory-backend-file,id=ram,size=${memoryMib}M,mem-path=${FILE.memory}`;
  const card = ['virtio-net-device', `mac=${GUEST.mac}`, ...NO_OFFLOADS, ...(hasTap ? ['netdev=net'] : [])];
  const blockNodes = [
    readOnlyNode('system', FILE.system),
    readOnlyNode('root', FILE.root),
    readOnlyNode('base', FILE.disk),
    overlayFileNode(0),
    diskNode(0, 'base'),
  ];
  return [
    ['-name', markOf(folder), ...BARE_MACHINE, '-no-reboot'],
    ['-sandbox', 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny'],
    ['-M', 'microvm,memory-backend=ram', '-accel', accelerator === 'tcg' ? emulator(vcpus) : accelerator],
    ['-cpu', cpu, '-smp', String(vcpus), '-m', `${memoryMib}M`],
    // A boot writes through to its own memory file. A restore maps the template's file, and so must map it privately.
    ['-object', `${memory},share=${isFreshBoot ? 'on' : 'off'}`],
    ['-global', 'migration.send-configuration=off'],
    hasQueueOverride ? ['-global', `virtio-mmio.${QUEUE_OVERRIDE}=1024`] : [],
    blockNodes.flatMap((node) => ['-blockdev', JSON.stringify(node)]),
    ['system', 'root', 'disk'].flatMap((drive) => ['-device', `virtio-blk-device,drive=${drive}`]),
    hasTap ? ['-netdev', `tap,id=net,ifname=${GUEST.tap},script=no,downscript=no,vnet_hdr=off`] : [],
    ['-device', card.join(',')],
    ['-chardev', `socket,id=channel,path=${FILE.channel},server=on,wait=off`],
    ['-device', 'virtio-serial-device,max_ports=2', '-device', 'virtserialport,chardev=channel,nr=1'],
    ['-qmp', `unix:${FILE.qmp},server=on,wait=off`],
  ].flat();
}
