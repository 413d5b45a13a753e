import { link, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform, Shape } from '../../../schemas/guest/machine.js';
import { cloneFile, share } from '../../snapshots/extents/bulk.js';
import { createSparse } from '../../snapshots/extents/files.js';
import { isLater, mismatch, missingFeatures, NESTING, releaseOf, RESCUE_REMEDY } from '../compatibility.js';
import type { Base, BootFiles, Capture, Driver, DriverOptions, Machine, Model } from '../driver.js';
import { inNewFolder, readLayout, writeLayout } from '../machine-folder.js';
import { Uplink } from '../../network/uplink.js';
import { VmmProcess } from '../vmm-process.js';
import { Api } from './api.js';
import { bootRequests, FILE, LOAD_REQUESTS, memoryOf, type Request } from './configuration.js';
import { Jail } from './jail.js';
import { Layout, savedFileOf } from './layout.js';
import { FirecrackerMachine } from './machine.js';
import { probeFirecracker, type Setup } from './probe.js';
import { wholeMemory } from './whole-memory.js';

/** Load failures that another try on this host cannot mend, by words of Firecracker's message. */
const INCOMPATIBLE =
  /Invalid data version|bitcode|Failed to restore vCPUs|Failed to set all KVM MSRs|TSC scaling/;

export class FirecrackerDriver implements Driver {
  readonly platform: Platform;

  constructor(private readonly setup: Setup) {
    this.platform = setup.platform;
  }

  static async probe(options: DriverOptions): Promise<FirecrackerDriver> {
    return new FirecrackerDriver(await probeFirecracker(options));
  }

  /** KVM and the baseline each hide some of the host's features, and only the guest can say which. */
  platformSeen(cpuFlags: string[]): Platform {
    return {
      ...this.platform,
      cpuFeatures: this.platform.cpuFeatures.filter((name) => cpuFlags.includes(name)),
    };
  }

  refusal(needed: Platform): string | undefined {
    const own = this.platform;
    const [kernel, ownKernel] = [releaseOf(needed.hostKernel ?? ''), releaseOf(own.hostKernel ?? '')];
    // Two releases have shared a format's number without sharing the format, and one patch has changed it.
    const isOtherRelease =
      releaseOf(needed.version) !== releaseOf(own.version) || needed.stateFormat !== own.stateFormat;
    return (
      mismatch(needed, own, ['driver', 'devices', 'cpuVendor']) ??
      (isOtherRelease
        ? `it needs Firecracker ${needed.version}, and this host has ${own.version}`
        : undefined) ??
      (isLater(kernel, ownKernel)
        ? `it needs Linux ${kernel} or later, and this host has ${ownKernel}`
        : undefined) ??
      // A stored snapshot may list its vendor's nesting, which every host with KVM has.
      missingFeatures(needed, [...own.cpuFeatures, ...NESTING])
    );
  }

  boot(folder: string, shape: Shape, files: BootFiles): Promise<Machine> {
    return inNewFolder(folder, async () => {
      const jail = await Jail.make(folder, this.setup.programs, shape.vcpus);
      const { bootMib, poolMib } = memoryOf(shape);
      for (const name of ['kernel', 'initramfs', 'system', 'root'] as const)
        await jail.lend(files[name], FILE[name]);
      await cloneFile(files.disk, jail.outside(FILE.disk));
      await createSparse(jail.outside(FILE.baseMemory), (bootMib + poolMib) * MIB);
      await createSparse(jail.outside(FILE.baseDisk), (await stat(files.disk)).size);
      const layout: Layout = {
        format: 1,
        shape,
        platform: this.platform,
        jail: jail.layout,
        saved: { count: 0, extents: [] },
      };
      return this.#start(jail, layout, bootRequests(shape, this.setup.baseline), false);
    });
  }

  restore(
    folder: string,
    { shape, platform }: Model,
    base: Base,
    { devices, memory, disk }: Capture,
  ): Promise<Machine> {
    return inNewFolder(folder, async () => {
      const jail = await Jail.make(folder, this.setup.programs, shape.vcpus);
      const { version, hostKernel } = this.platform;
      const layout: Layout = {
        ...{ format: 1, shape, jail: jail.layout, saved: { count: 0, extents: memory.extents } },
        platform: { ...platform, version, hostKernel },
      };
      await jail.lend(await wholeMemory(base.memory, memory), FILE.memory);
      await jail.lend(devices, FILE.devices);
      await jail.lend(base.system, FILE.system);
      await jail.lend(base.root, FILE.root);
      await cloneFile(base.disk, jail.outside(FILE.disk));
      await share(disk.file, jail.outside(FILE.disk), disk.extents);
      await link(base.memory, jail.outside(FILE.baseMemory));
      await link(base.disk, jail.outside(FILE.baseDisk));
      await link(memory.file, jail.outside(savedFileOf(layout)));
      return this.#start(jail, layout, LOAD_REQUESTS, true).catch((error: unknown) => {
        throw explainLoadFailure(error);
      });
    });
  }

  async adopt(folder: string): Promise<Machine | undefined> {
    const layout = await readLayout(folder, FILE.layout, Layout);
    const vmm = layout && (await VmmProcess.find(folder));
    if (!vmm) return undefined;
    await new Api(vmm).untilIdle();
    const [watch, uplink] = [await vmm.connect(FILE.api), await Uplink.adopt(vmm)];
    return new FirecrackerMachine({
      vmm,
      uplink,
      layout,
      watch,
      hasExactHoles: this.setup.hasExactHoles,
      isStarted: true,
    });
  }

  /** Every try has a process of its own, as one whose load failed can never load. */
  async #start(jail: Jail, layout: Layout, requests: Request[], isStarted: boolean): Promise<Machine> {
    const { programs, hasExactHoles } = this.setup;
    await writeLayout(jail.folder, FILE.layout, layout);
    await jail.give(FILE.disk);
    await jail.limitMemory(memoryOf(layout.shape).bootMib);
    const vmm = await VmmProcess.start(jail.command(programs), jail.folder, { cwd: jail.root });
    try {
      // It has read nothing of the guest's yet, so its folder can still be trusted.
      const watch = await vmm.connect(join(layout.jail.root, FILE.api));
      const machine = new FirecrackerMachine({
        vmm,
        uplink: new Uplink(vmm),
        layout,
        watch,
        hasExactHoles,
        isStarted,
      });
      await jail.takeSocket(FILE.api);
      const api = new Api(vmm);
      for (const [path, body] of requests) await api.put(path, body);
      await jail.takeSocket(FILE.vsock);
      if (isStarted) await machine.admitMemory();
      return machine;
    } catch (error) {
      await vmm.process.kill();
      throw error;
    }
  }
}

function explainLoadFailure(error: unknown): unknown {
  if (!hasCode(error, 'machine_failed')) return error;
  const said = `Firecracker could not restore the VM: ${messageOf(error).replace(/^Firecracker refused \S+ |\.$/g, '')}.`;
  if (!INCOMPATIBLE.test(said)) return new TorporError('machine_failed', said, { cause: error });
  return new TorporError('incompatible', `${said} ${RESCUE_REMEDY}`, { cause: error });
}
