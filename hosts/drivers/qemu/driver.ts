import { link, mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform, Shape } from '../../../schemas/machine.js';
import { parseStored } from '../../../schemas/parse.js';
import { createSparse, remove } from '../../extents/files.js';
import type { Base, BootFiles, Capture, Driver, Machine } from '../driver.js';
import { kvmObstacle } from '../kvm.js';
import { VmmProcess } from '../vmm-process.js';
import { bootArguments, CPU, DEVICES, FILE, restoreArguments } from './arguments.js';
import { Layout, QemuMachine } from './machine.js';
import { loadPages } from './memory.js';
import { writeIndex, writeOverlay } from './qcow2.js';

export const QEMU = 'qemu-system-x86_64';

/** QEMU's `microvm`, with KVM or without, and without root. */
export class QemuDriver implements Driver {
  readonly platform: Platform;

  private constructor(platform: Platform) {
    this.platform = platform;
  }

  static async probe(): Promise<QemuDriver> {
    const { stdout } = await execa(QEMU, ['--version'], { reject: false });
    const version = /version (\d+\.\d+\.\d+)/.exec(stdout)?.[1];
    if (version === undefined)
      throw new TorporError('not_installed', `${QEMU} does not run. Run "torpor doctor --fix".`);
    const accelerator = (await kvmObstacle()) === undefined ? 'kvm' : 'tcg';
    return new QemuDriver({ driver: 'qemu', version, accelerator, devices: DEVICES, cpu: CPU });
  }

  refusal(needed: Platform): string | undefined {
    for (const key of ['driver', 'accelerator', 'devices', 'cpu'] as const) {
      if (needed[key] !== this.platform[key])
        return `it needs the ${key} ${needed[key]}, and this host has ${this.platform[key]}`;
    }
    // QEMU reads the state that earlier releases wrote, but not the other way round.
    const release = ({ version }: Platform): string => version.replace(/\.\d+$/, '');
    if (release(needed).localeCompare(release(this.platform), 'en', { numeric: true }) > 0) {
      return `it needs QEMU ${release(needed)} or later, and this host has ${this.platform.version}`;
    }
    return undefined;
  }

  boot(folder: string, shape: Shape, files: BootFiles): Promise<Machine> {
    return this.#launch(folder, { format: 1, shape, booted: true, savedDisk: [] }, async (layout) => {
      await createSparse(join(folder, FILE.memory), shape.memoryMib * MIB);
      await symlink(files.disk, join(folder, FILE.baseDisk));
      await symlink(files.system, join(folder, FILE.system));
      await symlink(files.initramfs, join(folder, 'initramfs'));
      const args = bootArguments(folder, shape, this.platform.accelerator, files);
      return QemuMachine.attach(await VmmProcess.start(QEMU, args, folder), layout);
    });
  }

  restore(folder: string, shape: Shape, base: Base, { devices, memory, disk }: Capture): Promise<Machine> {
    return this.#launch(
      folder,
      { format: 1, shape, booted: false, savedDisk: disk.extents },
      async (layout) => {
        const hasSavedDisk = disk.extents.length > 0;
        // Hard links: all clones map one inode, and it outlives its place in the cache.
        await link(base.memory, join(folder, FILE.memory));
        await link(base.disk, join(folder, FILE.baseDisk));
        await link(base.system, join(folder, FILE.system));
        if (hasSavedDisk) {
          await link(disk.file, join(folder, FILE.savedDisk));
          await writeIndex(join(folder, FILE.savedIndex), shape.diskMib * MIB, disk.extents);
        }
        const args = restoreArguments(folder, shape, this.platform.accelerator, hasSavedDisk);
        const vmm = await VmmProcess.start(QEMU, args, folder, devices);
        try {
          const machine = await QemuMachine.attach(vmm, layout);
          await loadPages(vmm, memory);
          await machine.loadDevices();
          return machine;
        } catch (error) {
          await vmm.kill();
          if (!(error instanceof TorporError) || error.code !== 'machine_failed') throw error;
          throw new TorporError('machine_failed', `QEMU could not restore the VM: ${await vmm.lastWords()}`, {
            cause: error,
          });
        }
      },
    );
  }

  async adopt(folder: string): Promise<Machine | undefined> {
    const vmm = await VmmProcess.find(folder);
    if (!vmm) return undefined;
    return QemuMachine.attach(
      vmm,
      parseStored(Layout, await readFile(join(folder, FILE.layout)), 'machine layout'),
    );
  }

  async discard(folder: string): Promise<void> {
    await (await VmmProcess.find(folder))?.kill();
    await remove(folder);
  }

  async #launch(
    folder: string,
    layout: Layout,
    start: (layout: Layout) => Promise<Machine>,
  ): Promise<Machine> {
    try {
      await mkdir(folder, { recursive: true, mode: 0o700 });
      await writeFile(join(folder, FILE.layout), JSON.stringify(layout));
      await writeOverlay(join(folder, FILE.overlay), layout.shape.diskMib * MIB);
      return await start(layout);
    } catch (error) {
      await this.discard(folder);
      throw error;
    }
  }
}
