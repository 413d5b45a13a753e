import type { Socket } from 'node:net';
import { join } from 'node:path';
import { z } from 'zod';
import { MIB } from '../../../schemas/limits.js';
import { Platform, Shape } from '../../../schemas/guest/machine.js';
import { copy, dataOf, shifted, ZEROS } from '../../snapshots/extents/bulk.js';
import { Extent, union } from '../../snapshots/extents/extents.js';
import { createSparse, remove } from '../../snapshots/extents/files.js';
import type { Capture, Machine, Pause } from '../driver.js';
import type { Firewall } from '../../network/firewall/ruleset.js';
import type { Uplink } from '../../network/uplink.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './arguments.js';
import { savePages } from './memory.js';
import { readOverlay } from './qcow2.js';
import { Qmp } from './qmp.js';

const FULL_DISK_RETRY_MS = 1000;

/** Kept in the machine's folder, for the worker that adopts it. */
export const Layout = z.object({
  format: z.literal(1),
  shape: Shape,
  platform: Platform,
  booted: z.boolean(),
  savedDisk: z.array(Extent),
});
export type Layout = z.infer<typeof Layout>;

export class QemuMachine implements Machine {
  readonly platform: Platform;
  readonly exited: Promise<string>;
  readonly #qmp: Qmp;
  #meantToRun = false;

  private constructor(
    private readonly vmm: VmmProcess,
    private readonly uplink: Uplink,
    control: Socket,
    private readonly channel: Socket,
    private readonly layout: Layout,
  ) {
    const qmp = new Qmp(control, vmm);
    this.platform = layout.platform;
    this.#qmp = qmp;
    this.exited = vmm.untilClosed(control).then(async () => `QEMU ended (${await vmm.whyEnded()})`);
    // QEMU pauses a guest whose write finds the host's disk full, and repeats the write when it goes on.
    qmp.onEvent('BLOCK_IO_ERROR', () => {
      setTimeout(() => {
        if (this.#meantToRun) this.resume().catch(() => vmm.process.kill());
      }, FULL_DISK_RETRY_MS).unref();
    });
  }

  static async attach(vmm: VmmProcess, uplink: Uplink, layout: Layout): Promise<QemuMachine> {
    const control = await vmm.connect(FILE.qmp);
    // Connected before any state is loaded, so that the guest never sees its host go away.
    const channel = await vmm.connect(FILE.channel);
    const machine = new QemuMachine(vmm, uplink, control, channel, layout);
    await machine.#qmp.execute('qmp_capabilities');
    return machine;
  }

  /**
   * Loads the devices' state from descriptor 3. Memory must be in place: devices read their queues from it.
   * The descriptor is a socket, as QEMU 11 takes no plain file there, and 7.2 has no `file:` address.
   */
  async loadDevices(): Promise<void> {
    await this.#qmp.execute('migrate-set-capabilities', {
      capabilities: [{ capability: 'events', state: true }],
    });
    await Promise.all([
      // After a failure QEMU prints the reason and ends. Its event "failed" comes before that.
      this.#qmp.until('loading the snapshot', ({ data }) => data?.status === 'completed'),
      this.#qmp.execute('migrate-incoming', { uri: 'fd:3' }),
    ]);
  }

  onStall(listener: () => void): void {
    this.#qmp.onEvent('BLOCK_IO_ERROR', listener);
  }

  async resume(): Promise<void> {
    this.#meantToRun = true;
    await this.#qmp.execute('cont');
  }

  connect(): Promise<Socket> {
    return Promise.resolve(this.channel);
  }

  /** It was booted with all that it may have. What it has not touched costs the host nothing. */
  grow(): Promise<void> {
    return Promise.resolve();
  }

  setNetwork(firewall: Firewall): Promise<void> {
    return this.uplink.set(firewall);
  }

  async capture(folder: string, { beforePause, afterPause }: Pause): Promise<Capture> {
    const { shape, booted, savedDisk } = this.layout;
    const own = (name: string): string => join(this.vmm.folder, name);
    const [devices, memory, disk] = [join(folder, 'devices'), join(folder, 'memory'), join(folder, 'disk')];
    const [memoryBytes, diskBytes] = [shape.memoryMib * MIB, shape.diskMib * MIB];
    await Promise.all([createSparse(memory, memoryBytes), createSparse(disk, diskBytes)]);

    // What lies under the overlay never changes, so it is copied while the guest runs.
    const under = booted
      ? await copy(own(FILE.disk), disk, shifted(await dataOf(own(FILE.disk))), ZEROS)
      : await copy(own(FILE.savedDisk), disk, shifted(savedDisk));
    const takePages = booted
      ? async () => {
          const all = await copy(own(FILE.memory), memory, shifted([[0, memoryBytes]]), ZEROS);
          return () => Promise.resolve(all);
        }
      : await savePages(this.vmm, this.#qmp, memoryBytes, memory);
    const takeBlocks = async (): Promise<Extent[]> => {
      const { data, zeros } = await readOverlay(own(FILE.overlay));
      return union(under, await copy(own(FILE.overlay), disk, data), await copy(ZEROS, disk, zeros));
    };

    await beforePause();
    this.#meantToRun = false;
    // This also finishes the disk's requests and writes out the overlay's tables.
    await this.#qmp.execute('stop');
    const taking = [
      // Despite its name it needs no Xen: it is a migration without the memory, and changes none.
      this.#qmp.execute('xen-save-devices-state', { filename: devices, live: false }),
      takePages(),
      takeBlocks(),
    ] as const;
    // After a failure, nothing may still be at work on the machine or in the folder.
    await Promise.allSettled(taking);
    const [, finishPages, blocks] = await Promise.all(taking);
    await afterPause?.();
    return {
      devices,
      memory: { file: memory, extents: await finishPages() },
      disk: { file: disk, extents: blocks },
    };
  }

  async kill(): Promise<void> {
    this.#meantToRun = false;
    await this.vmm.process.kill();
    await this.uplink.close();
    this.channel.destroy();
    await remove(this.vmm.folder);
  }
}
