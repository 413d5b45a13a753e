import { link, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { diskFull, hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform, Shape } from '../../../schemas/guest/machine.js';
import { PAGE_BYTES } from '../../snapshots/extents/extents.js';
import { createSparse, freeBytesIn } from '../../snapshots/extents/files.js';
import { isLater, mismatch, missingFeatures, releaseOf } from '../compatibility.js';
import type { Base, BootFiles, Capture, Driver, DriverOptions, Machine, Model } from '../driver.js';
import { kvmObstacle } from '../kvm.js';
import { inNewFolder, readLayout, writeLayout } from '../machine-folder.js';
import { inNamespace } from '../../network/namespace.js';
import { Uplink } from '../../network/uplink.js';
import { VmmProcess } from '../vmm-process.js';
import { bootArguments, FILE, restoreArguments } from './arguments.js';
import { QEMU } from './cpu.js';
import { Layout, QemuMachine } from './machine.js';
import { loadPages } from './memory.js';
import { probeQemu, type Setup } from './probe.js';
import { writeIndex, writeOverlay } from './qcow2.js';
import { buildMapper, preload, prepareMapping } from './saved-pages.js';

/** QEMU's `microvm`, with KVM or without, and without root. */
export class QemuDriver implements Driver {
  readonly platform: Platform;
  #mapper: string | undefined;

  constructor(private readonly setup: Setup) {
    this.platform = setup.platform;
  }

  static async probe({ cpu }: DriverOptions): Promise<QemuDriver> {
    return new QemuDriver(await probeQemu(cpu, await kvmObstacle()));
  }

  /** QEMU has said exactly what the model has. */
  platformSeen(): Platform {
    return this.platform;
  }

  refusal(needed: Platform): string | undefined {
    const { richest, kvmObstacle: obstacle } = this.setup;
    const own = richest.find(({ accelerator }) => accelerator === needed.accelerator) ?? this.platform;
    const release = releaseOf(needed.version);
    return (
      mismatch(needed, own, ['driver']) ??
      (needed.accelerator === 'kvm' && obstacle !== undefined
        ? `it needs KVM, and ${obstacle}`
        : undefined) ??
      mismatch(needed, own, ['accelerator', 'devices', 'cpuVendor']) ??
      // QEMU reads the state that earlier releases wrote, but not the other way round.
      (isLater(release, releaseOf(this.platform.version))
        ? `it needs QEMU ${release} or later, and this host has ${this.platform.version}`
        : missingFeatures(needed, own.cpuFeatures))
    );
  }

  boot(folder: string, shape: Shape, files: BootFiles): Promise<Machine> {
    const layout: Layout = { format: 1, shape, platform: this.platform, booted: true, savedDisk: [] };
    return inNewFolder(folder, async () => {
      await prepare(folder, layout);
      // The guest's kernel zeroes all of its memory as it boots, and QEMU dies without a word if that does not fit.
      if ((await freeBytesIn(folder)) < shape.memoryMib * MIB)
        throw diskFull(`a boot needs ${shape.memoryMib} MiB there for the guest's memory`);
      await createSparse(join(folder, FILE.memory), shape.memoryMib * MIB);
      for (const name of ['system', 'root', 'disk'] as const)
        await symlink(files[name], join(folder, FILE[name]));
      await copyPadded(files.initramfs, join(folder, FILE.initramfs));
      const args = await bootArguments(folder, layout, this.setup.abilities, files);
      const vmm = await this.#start(folder, args, {
        prefix: await preload(folder, await this.#builtMapper()),
      });
      return QemuMachine.attach(vmm, new Uplink(vmm), layout);
    });
  }

  restore(
    folder: string,
    { shape, platform }: Model,
    base: Base,
    { devices, memory, disk }: Capture,
  ): Promise<Machine> {
    const { version } = this.platform;
    const layout: Layout = {
      format: 1,
      shape,
      platform: { ...platform, version },
      booted: false,
      savedDisk: disk.extents,
    };
    return inNewFolder(folder, async () => {
      await prepare(folder, layout);
      // Hard links: all clones map one inode, and it outlives its place in the cache.
      for (const name of ['memory', 'system', 'root', 'disk'] as const)
        await link(base[name], join(folder, FILE[name]));
      if (disk.extents.length > 0) {
        await link(disk.file, join(folder, FILE.savedDisk));
        await writeIndex(join(folder, FILE.savedIndex), shape.diskMib * MIB, disk.extents);
      }
      const vmm = await this.#start(folder, restoreArguments(folder, layout, this.setup.abilities), {
        input: await readFile(devices),
        prefix: await prepareMapping(folder, await this.#builtMapper(), memory),
      });
      try {
        const machine = await QemuMachine.attach(vmm, new Uplink(vmm), layout);
        await loadPages(vmm, memory);
        await machine.loadDevices();
        return machine;
      } catch (error) {
        await vmm.process.kill();
        if (!hasCode(error, 'machine_failed')) throw error;
        throw new TorporError('machine_failed', `QEMU could not restore the VM: ${messageOf(error)}`, {
          cause: error,
        });
      }
    });
  }

  async adopt(folder: string): Promise<Machine | undefined> {
    const layout = await readLayout(folder, FILE.layout, Layout);
    const vmm = layout && (await VmmProcess.find(folder));
    return vmm && QemuMachine.attach(vmm, await Uplink.adopt(vmm), layout);
  }

  async #builtMapper(): Promise<string> {
    return (this.#mapper ??= await buildMapper());
  }

  #start(
    folder: string,
    args: string[],
    { prefix, ...options }: { input?: Uint8Array; prefix: string[] },
  ): Promise<VmmProcess> {
    const command = [...prefix, QEMU, ...args];
    return VmmProcess.start(this.setup.abilities.hasTap ? inNamespace(command) : command, folder, options);
  }
}

/**
 * QEMU loads the initramfs at the top of memory, where the firmware of Debian 13's QEMU has put the ACPI tables.
 * It leaves their page alone only if the file is a whole number of pages. The kernel skips the zeros.
 */
async function copyPadded(initramfs: string, to: string): Promise<void> {
  const bytes = await readFile(initramfs);
  await writeFile(to, Buffer.concat([bytes], Math.ceil(bytes.length / PAGE_BYTES) * PAGE_BYTES));
}

async function prepare(folder: string, layout: Layout): Promise<void> {
  await writeLayout(folder, FILE.layout, layout);
  await writeOverlay(join(folder, FILE.overlay), layout.shape.diskMib * MIB);
}
