import { link, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform, Shape } from '../../../schemas/machine.js';
import { createSparse } from '../../extents/files.js';
import { isLater, mismatch, missingFeatures, releaseOf } from '../compatibility.js';
import type { Base, BootFiles, Capture, Driver, DriverOptions, Machine, Model } from '../driver.js';
import { kvmObstacle, readHostCpu } from '../kvm.js';
import { inNewFolder, readLayout, writeLayout } from '../machine-folder.js';
import { inNamespace } from '../network/namespace.js';
import { namespaceObstacle } from '../network/probe.js';
import { Uplink } from '../network/uplink.js';
import { VmmProcess } from '../vmm-process.js';
import { bootArguments, DEVICES, FILE, restoreArguments } from './arguments.js';
import { askQemu, QEMU } from './cpu.js';
import { Layout, QemuMachine } from './machine.js';
import { loadPages } from './memory.js';
import { writeIndex, writeOverlay } from './qcow2.js';
import { buildMapper, prepareMapping } from './saved-pages.js';

/** QEMU's `microvm`, with KVM or without, and without root. */
export class QemuDriver implements Driver {
  readonly platform: Platform;
  readonly #availableFeatures: string[];
  /** Without one, a guest's network card leads nowhere. */
  readonly #hasTap: boolean;
  #mapper: string | undefined;

  private constructor(platform: Platform, availableFeatures: string[], hasTap: boolean) {
    this.platform = platform;
    this.#availableFeatures = availableFeatures;
    this.#hasTap = hasTap;
  }

  static async probe(options: DriverOptions): Promise<QemuDriver> {
    const accelerator = (await kvmObstacle()) === undefined ? 'kvm' : 'tcg';
    const [{ version, cpu, features, available }, obstacle] = await Promise.all([
      askQemu(accelerator, options.cpu),
      namespaceObstacle(),
    ]);
    // KVM shows a guest the host's vendor, whatever the model.
    const vendor = accelerator === 'kvm' && { cpuVendor: (await readHostCpu()).vendor };
    const platform = {
      driver: 'qemu',
      version,
      accelerator,
      devices: DEVICES,
      cpu,
      cpuFeatures: features,
      ...vendor,
    };
    return new QemuDriver(platform, available, obstacle === undefined);
  }

  /** QEMU has said exactly what the model has. */
  platformSeen(): Platform {
    return this.platform;
  }

  refusal(needed: Platform): string | undefined {
    const release = releaseOf(needed.version);
    return (
      mismatch(needed, this.platform, ['driver', 'accelerator', 'devices', 'cpuVendor']) ??
      // QEMU reads the state that earlier releases wrote, but not the other way round.
      (isLater(release, releaseOf(this.platform.version))
        ? `it needs QEMU ${release} or later, and this host has ${this.platform.version}`
        : missingFeatures(needed, this.#availableFeatures))
    );
  }

  boot(folder: string, shape: Shape, files: BootFiles): Promise<Machine> {
    const layout: Layout = { format: 1, shape, platform: this.platform, booted: true, savedDisk: [] };
    return inNewFolder(folder, async () => {
      await prepare(folder, layout);
      await createSparse(join(folder, FILE.memory), shape.memoryMib * MIB);
      for (const name of ['system', 'root', 'disk', 'initramfs'] as const)
        await symlink(files[name], join(folder, FILE[name]));
      const vmm = await this.#start(folder, await bootArguments(folder, layout, this.#hasTap, files));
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
      const vmm = await this.#start(folder, restoreArguments(folder, layout, this.#hasTap), {
        input: devices,
        prefix: await prepareMapping(folder, (this.#mapper ??= await buildMapper()), memory),
      });
      try {
        const machine = await QemuMachine.attach(vmm, new Uplink(vmm), layout);
        await loadPages(vmm, memory);
        await machine.loadDevices();
        return machine;
      } catch (error) {
        await vmm.process.kill();
        if (!hasCode(error, 'machine_failed')) throw error;
        throw new TorporError('machine_failed', `QEMU could not restore the VM: ${await vmm.lastWords()}`, {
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

  #start(
    folder: string,
    args: string[],
    { prefix = [], ...options }: { input?: string; prefix?: string[] } = {},
  ): Promise<VmmProcess> {
    const command = [...prefix, QEMU, ...args];
    return VmmProcess.start(this.#hasTap ? inNamespace(command) : command, folder, options);
  }
}

async function prepare(folder: string, layout: Layout): Promise<void> {
  await writeLayout(folder, FILE.layout, layout);
  await writeOverlay(join(folder, FILE.overlay), layout.shape.diskMib * MIB);
}
