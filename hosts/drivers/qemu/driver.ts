import { link, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { diskFull } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform, MachineSize } from '../../../schemas/guest/machine.js';
import { PAGE_BYTES } from '../../snapshots/extents/extents.js';
import { createSparse, freeBytesIn } from '../../snapshots/extents/files.js';
import { isLater, mismatch, missingFeatures, releaseOf } from '../compatibility.js';
import type { BootFiles, Driver, EmptyMachine, Machine, MachineSpec, TemplateFiles } from '../driver.js';
import { adoptVmm, inFolder, writeMachineInfo } from '../machine-folder.js';
import { inNamespace } from '../../network/namespace.js';
import { VmmProcess } from '../vmm-process.js';
import { bootArguments, restoreArguments } from './arguments.js';
import { QEMU } from './cpu.js';
import { EmptyQemu } from './empty-machine.js';
import { FILE, overlayFile, QemuInfo } from './files.js';
import { QemuMachine } from './machine.js';
import { compileMapPages, preload } from './mapper.js';
import type { QemuSetup } from './probe.js';
import { writeOverlay } from './qcow2.js';

/** Runs machines as QEMU's `microvm`, with KVM or by emulation. It needs no root, but runs gcc on first use. */
export class QemuDriver implements Driver {
  readonly platform: Platform;
  #mapPagesLibrary: string | undefined;

  constructor(private readonly setup: QemuSetup) {
    this.platform = setup.platform;
  }

  /** Ignores the CPU flags that `Driver.platformSeen` is given, as QEMU has reported exactly what its CPU model has. */
  platformSeen(): Platform {
    return this.platform;
  }

  refusal(needed: Platform): string | undefined {
    const { supported, kvmObstacle: obstacle } = this.setup;
    const own = supported.find(({ accelerator }) => accelerator === needed.accelerator) ?? this.platform;
    const difference = mismatch(needed, own, ['driver']);
    if (difference !== undefined) return difference;
    if (needed.accelerator === 'kvm' && obstacle !== undefined) return `it needs KVM, and ${obstacle}`;
    const release = releaseOf(needed.version);
    return (
      mismatch(needed, own, ['accelerator', 'devices', 'cpuVendor']) ??
      // QEMU reads the state that earlier releases wrote, but not the other way round.
      (isLater(release, releaseOf(this.platform.version))
        ? `it needs QEMU ${release} or later, and this host has ${this.platform.version}`
        : missingFeatures(needed, own.cpuFeatures))
    );
  }

  boot(folder: string, size: MachineSize, files: BootFiles): Promise<Machine> {
    const info: QemuInfo = { format: 1, shape: size, platform: this.platform, booted: true, savedDisk: [] };
    return inFolder(folder, async () => {
      await writeMachineInfo(folder, FILE.info, info);
      await writeOverlay(join(folder, overlayFile(0)), size.diskMib * MIB);
      // The guest's kernel zeroes all of its memory as it boots, and QEMU dies without a word if that does not fit.
      if ((await freeBytesIn(folder)) < size.memoryMib * MIB)
        throw diskFull(`a boot needs ${size.memoryMib} MiB there for the guest's memory`);
      await createSparse(join(folder, FILE.memory), size.memoryMib * MIB);
      for (const name of ['system', 'root', 'disk'] as const)
        await symlink(files[name], join(folder, FILE[name]));
      await copyPadded(files.initramfs, join(folder, FILE.initramfs));
      const args = await bootArguments(folder, info, this.setup.hostFeatures, files);
      const envCommand = await preload(folder, await this.#compileMapPagesOnce());
      return QemuMachine.attach(
        await this.#startQemu(folder, [...envCommand, QEMU, ...args]),
        info,
        this.setup,
      );
    });
  }

  prepare(folder: string, spec: MachineSpec, template: TemplateFiles): Promise<EmptyMachine> {
    const platform = { ...spec.platform, version: this.platform.version };
    // `booted: false` means that the machine was restored from a snapshot.
    const info: QemuInfo = { format: 1, shape: spec.shape, platform, booted: false, savedDisk: [] };
    return inFolder(folder, async () => {
      await writeOverlay(join(folder, overlayFile(0)), info.shape.diskMib * MIB);
      // With hard links all clones map one inode, which survives the template's removal from the cache.
      for (const name of ['memory', 'system', 'root', 'disk'] as const)
        await link(template[name], join(folder, FILE[name]));
      const envCommand = await preload(folder, await this.#compileMapPagesOnce());
      const args = restoreArguments(folder, info, this.setup.hostFeatures);
      return new EmptyQemu(
        await this.#startQemu(folder, [...envCommand, QEMU, ...args], true),
        info,
        this.setup,
      );
    });
  }

  async adopt(folder: string): Promise<Machine | undefined> {
    const adopted = await adoptVmm(folder, FILE.info, QemuInfo);
    const machine = adopted?.vmm && (await QemuMachine.attach(adopted.vmm, adopted.info, this.setup));
    await machine?.catchUp();
    return machine;
  }

  /** Returns the path of the library that is preloaded into QEMU. gcc compiles map-pages.c unless it is cached. */
  async #compileMapPagesOnce(): Promise<string> {
    return (this.#mapPagesLibrary ??= await compileMapPages());
  }

  #startQemu(folder: string, command: string[], hasSocket = false): Promise<VmmProcess> {
    return VmmProcess.start(this.setup.hostFeatures.hasTap ? inNamespace(command) : command, folder, {
      hasSocket,
    });
  }
}

/**
 * QEMU loads the initramfs at the top of memory, where the firmware of Debian 13's QEMU has put the ACPI tables.
 * QEMU leaves their page alone only if the file is a whole number of pages. The kernel skips the zeros.
 */
async function copyPadded(initramfs: string, to: string): Promise<void> {
  const bytes = await readFile(initramfs);
  await writeFile(to, Buffer.concat([bytes], Math.ceil(bytes.length / PAGE_BYTES) * PAGE_BYTES));
}
