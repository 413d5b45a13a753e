import { link, stat } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import type { MachineSize, Platform } from '../../../schemas/guest/machine.js';
import { MIB } from '../../../schemas/limits.js';
import { cloneFile } from '../../snapshots/extents/bulk.js';
import { createSparse } from '../../snapshots/extents/files.js';
import { isLater, mismatch, missingFeatures, NESTING, releaseOf, RESCUE_REMEDY } from '../compatibility.js';
import type {
  BootFiles,
  Driver,
  EmptyMachine,
  Machine,
  MachineSpec,
  SavedState,
  TemplateFiles,
} from '../driver.js';
import { adoptVmm, discardMachine, inFolder, writeMachineInfo } from '../machine-folder.js';
import { VmmProcess } from '../vmm-process.js';
import { FirecrackerApi } from './api.js';
import { bootRequests, LOAD_REQUESTS, memoryOf, type PutRequest } from './configuration.js';
import { beginTracking } from './disk-changes.js';
import { findEndedMachine } from './ended-machine.js';
import { FILE, FirecrackerInfo } from './files.js';
import { Jail } from './jail.js';
import { FirecrackerMachine } from './machine.js';
import type { FirecrackerSetup } from './probe.js';
import { placeDisk, placeMemory } from './whole-files.js';

/** Matches Firecracker's messages for the load failures that another try on this host cannot fix. */
const INCOMPATIBLE =
  /Invalid data version|bitcode|Failed to restore vCPUs|Failed to set all KVM MSRs|TSC scaling/;

interface StartedVmm {
  jail: Jail;
  vmm: VmmProcess;
  /** A connection to its API that closes when it ends. */
  idleSocket: Socket;
}

/** Runs machines with Firecracker, which needs KVM. As root, it runs each one under Firecracker's jailer. */
export class FirecrackerDriver implements Driver {
  readonly platform: Platform;

  constructor(private readonly setup: FirecrackerSetup) {
    this.platform = setup.platform;
  }

  /** KVM and the baseline each hide some of the host's features, and only the guest can say which. */
  platformSeen(cpuFlags: string[]): Platform {
    const cpuFeatures = this.platform.cpuFeatures.filter((name) => cpuFlags.includes(name));
    return { ...this.platform, cpuFeatures };
  }

  refusal(needed: Platform): string | undefined {
    const own = this.platform;
    const difference = mismatch(needed, own, ['driver', 'devices', 'cpuVendor']);
    if (difference !== undefined) return difference;
    // Neither the release nor the format's number is enough: two releases once gave one number to different formats,
    // and a patch release changed a format.
    if (releaseOf(needed.version) !== releaseOf(own.version) || needed.stateFormat !== own.stateFormat)
      return `it needs Firecracker ${needed.version}, and this host has ${own.version}`;
    const kernel = releaseOf(needed.hostKernel ?? '');
    const ownKernel = releaseOf(own.hostKernel ?? '');
    if (isLater(kernel, ownKernel))
      return `it needs Linux ${kernel} or later, and this host has ${ownKernel}`;
    // A stored snapshot may list its vendor's nesting feature, which every host with KVM has.
    return missingFeatures(needed, [...own.cpuFeatures, ...NESTING]);
  }

  boot(folder: string, size: MachineSize, files: BootFiles): Promise<Machine> {
    return inFolder(folder, async () => {
      const jail = await Jail.make(folder, this.setup.programs, size.vcpus);
      const { bootMib, poolMib } = memoryOf(size);
      for (const name of ['kernel', 'initramfs', 'system', 'root'] as const)
        await jail.addReadOnly(files[name], FILE[name]);
      await cloneFile(files.disk, jail.outside(FILE.disk));
      await createSparse(jail.outside(FILE.baseMemory), (bootMib + poolMib) * MIB);
      await createSparse(jail.outside(FILE.baseDisk), (await stat(files.disk)).size);
      const info: FirecrackerInfo = { format: 1, shape: size, platform: this.platform, jail: jail.info };
      return this.#configure(await this.#start(jail, size), info, bootRequests(size, this.setup), undefined);
    });
  }

  prepare(folder: string, spec: MachineSpec, template: TemplateFiles): Promise<EmptyMachine> {
    return inFolder(folder, async () => {
      const jail = await Jail.make(folder, this.setup.programs, spec.shape.vcpus);
      await jail.addReadOnly(template.system, FILE.system);
      await jail.addReadOnly(template.root, FILE.root);
      await cloneFile(template.disk, jail.outside(FILE.disk));
      await link(template.memory, jail.outside(FILE.baseMemory));
      await link(template.disk, jail.outside(FILE.baseDisk));
      const started = await this.#start(jail, spec.shape);
      const { vmm } = started;
      const kill = async (): Promise<void> => {
        await vmm.kill();
        await discardMachine(folder);
      };
      return {
        isAlive: () => vmm.process.isAlive(),
        setNetwork: (settings) => vmm.uplink.set(settings),
        kill,
        load: (saved) =>
          this.#load(started, spec, saved).catch(async (error: unknown) => {
            await kill();
            throw explainLoadFailure(error);
          }),
      };
    });
  }

  async adopt(folder: string): Promise<Machine | undefined> {
    const adopted = await adoptVmm(folder, FILE.info, FirecrackerInfo);
    if (!adopted) return undefined;
    const { vmm, info } = adopted;
    if (!vmm) return findEndedMachine(folder, info);
    await new FirecrackerApi(vmm).untilIdle();
    const idleSocket = await vmm.connect(FILE.api);
    return new FirecrackerMachine({ vmm, info, idleSocket, setup: this.setup, isStarted: true });
  }

  /** Every try starts a new process, because a Firecracker whose load has failed can never load again. */
  async #start(jail: Jail, size: MachineSize): Promise<StartedVmm> {
    await jail.addWritable(FILE.disk);
    await jail.limitMemory(memoryOf(size).bootMib);
    const vmm = await VmmProcess.start(jail.command(this.setup.programs), jail.folder, { cwd: jail.root });
    try {
      // Firecracker has read nothing of the guest's yet, so the paths inside its jail can still be trusted.
      const idleSocket = await vmm.connect(join(jail.info.root, FILE.api));
      await jail.linkSocket(FILE.api);
      return { jail, vmm, idleSocket };
    } catch (error) {
      await vmm.kill();
      throw error;
    }
  }

  async #load(started: StartedVmm, spec: MachineSpec, saved: SavedState): Promise<Machine> {
    const { jail } = started;
    const { version, hostKernel } = this.platform;
    const platform = { ...spec.platform, version, hostKernel };
    const info: FirecrackerInfo = { format: 1, shape: spec.shape, platform, jail: jail.info };
    await placeMemory(jail, saved);
    await jail.addReadOnly(jail.outside(FILE.memory), FILE.memory);
    await jail.addReadOnly(saved.devices, FILE.devices);
    await placeDisk(jail, saved);
    await beginTracking(jail, this.setup.hasReflinks);
    return this.#configure(started, info, LOAD_REQUESTS, saved);
  }

  async #configure(
    { jail, vmm, idleSocket }: StartedVmm,
    info: FirecrackerInfo,
    requests: PutRequest[],
    loaded: SavedState | undefined,
  ): Promise<Machine> {
    const isStarted = loaded !== undefined;
    try {
      await writeMachineInfo(jail.folder, FILE.info, info);
      const machine = new FirecrackerMachine({ vmm, info, idleSocket, setup: this.setup, isStarted, loaded });
      const api = new FirecrackerApi(vmm);
      for (const [path, body] of requests) await api.put(path, body);
      await jail.linkSocket(FILE.vsock);
      if (isStarted) await machine.raiseMemoryLimit();
      return machine;
    } catch (error) {
      await vmm.kill();
      throw error;
    }
  }
}

function explainLoadFailure(error: unknown): unknown {
  if (!hasCode(error, 'machine_failed')) return error;
  const message = `Firecracker could not restore the VM: ${messageOf(error).replace(/^Firecracker refused \S+ |\.$/g, '')}.`;
  if (!INCOMPATIBLE.test(message)) return new TorporError('machine_failed', message, { cause: error });
  return new TorporError('incompatible', `${message} ${RESCUE_REMEDY}`, { cause: error });
}
