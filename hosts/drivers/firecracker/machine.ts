import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import type { Changes } from '../../snapshots/extents/change-writer.js';
import { type Extent, union } from '../../snapshots/extents/extents.js';
import { inodeOf, remove } from '../../snapshots/extents/files.js';
import { targetsOf } from '../../snapshots/extents/layers.js';
import type { Capture, Machine, PauseHooks, SavedState } from '../driver.js';
import type { NetworkSettings } from '../../network/uplink.js';
import { describeEnd, endIn, type KernelEnd, untilHalted } from '../guest-end.js';
import { type ThreadTimes, threadTimesOf } from '../thread-times.js';
import { logTailIn, type VmmProcess } from '../vmm-process.js';
import { FirecrackerApi } from './api.js';
import { Capturer, saveEndedDisk } from './capturer.js';
import { releaseCgroup } from './cgroup.js';
import { BLOCK_MIB, memoryOf, roundUp, SLOT_MIB } from './configuration.js';
import { FILE, type FirecrackerInfo } from './files.js';
import { Jail } from './jail.js';
import type { FirecrackerSetup } from './probe.js';
import { dialGuest } from './vsock.js';
import { leaveDisk, leaveMemory } from './whole-files.js';

const BOOT_TIMEOUT_MS = 600_000;
const DIAL_TIMEOUT_MS = 60_000;
const GROW_TIMEOUT_MS = 120_000;

const MemoryPool = z.object({ plugged_size_mib: z.int(), requested_size_mib: z.int() });

interface FirecrackerMachineDeps {
  vmm: VmmProcess;
  info: FirecrackerInfo;
  /** A connection to Firecracker's API that is never used. It closes when the process ends. */
  idleSocket: Socket;
  setup: Pick<FirecrackerSetup, 'hasExactHoles' | 'hasReflinks'>;
  /** False for a guest that has yet to boot. True for a restored or adopted one, even while it is paused. */
  isStarted: boolean;
  /** The state that this worker has loaded into it. */
  loaded?: SavedState | undefined;
}

/** One machine that runs under Firecracker. */
export class FirecrackerMachine implements Machine {
  readonly folder: string;
  readonly platform: Platform;
  readonly exited: Promise<string>;
  guestEnd: KernelEnd | undefined;
  readonly #api: FirecrackerApi;
  readonly #jail: Jail;
  readonly #capturer: Capturer;
  #isStarted: boolean;
  #dialTimeoutMs: number;
  /** The channel, until a snapshot may have reset it. */
  #channel: Socket | undefined;
  #isPausedByCapture = false;
  /** The kept capture since which the guest has not run. */
  #sleepsIn: SavedState | undefined;
  /** The pages that the captures since the load have found changed, if those are all known. */
  #changedPages: Extent[] | undefined;

  constructor(private readonly deps: FirecrackerMachineDeps) {
    const { vmm, info, idleSocket } = deps;
    this.#api = new FirecrackerApi(vmm);
    this.#jail = new Jail(vmm.folder, info.jail);
    const machine = { api: this.#api, jail: this.#jail, shape: info.shape, isBooted: !deps.isStarted };
    this.#capturer = new Capturer({ ...deps.setup, ...machine });
    this.#changedPages = deps.loaded && [];
    this.folder = vmm.folder;
    this.#isStarted = deps.isStarted;
    this.#dialTimeoutMs = deps.isStarted ? DIAL_TIMEOUT_MS : BOOT_TIMEOUT_MS;
    this.platform = info.platform;
    this.exited = this.#untilEnded(idleSocket);
  }

  /** Firecracker never stalls: a write that fails on the host fails in the guest, which then stops. */
  onStall(): void {
    return undefined;
  }

  async resume(): Promise<void> {
    this.#isPausedByCapture = false;
    this.#sleepsIn = undefined;
    if (this.#isStarted) await this.#api.patch('/vm', { state: 'Resumed' });
    else await this.#api.put('/actions', { action_type: 'InstanceStart' });
    this.#isStarted = true;
  }

  async connect(): Promise<Socket> {
    if (this.#channel?.destroyed !== false)
      this.#channel = await dialGuest(this.deps.vmm, this.#dialTimeoutMs);
    this.#dialTimeoutMs = DIAL_TIMEOUT_MS;
    return this.#channel;
  }

  /** Makes the cgroup's limit cover the guest's memory, with at least `minPoolMib` of the pool. Returns the pool. */
  async raiseMemoryLimit(minPoolMib = 0): Promise<z.infer<typeof MemoryPool>> {
    const { bootMib, poolMib } = memoryOf(this.deps.info.shape);
    const pool = await this.#readPool();
    const usedMib = Math.min(Math.max(pool.requested_size_mib, minPoolMib), poolMib);
    await this.#jail.limitMemory(bootMib + roundUp(usedMib, SLOT_MIB));
    return pool;
  }

  async grow(memoryMib: number): Promise<void> {
    const wantedMib = roundUp(memoryMib - memoryOf(this.deps.info.shape).bootMib, BLOCK_MIB);
    if (wantedMib <= 0) return;
    let pool = await this.raiseMemoryLimit(wantedMib);
    if (pool.requested_size_mib < wantedMib)
      await this.#api.patch('/hotplug/memory', { requested_size_mib: wantedMib });
    for (let deadline = performance.now() + GROW_TIMEOUT_MS; pool.plugged_size_mib < wantedMib;) {
      if (performance.now() > deadline)
        throw new TorporError(
          'timeout',
          `The guest took none of its new memory for ${GROW_TIMEOUT_MS / 1000} s. It may be overloaded or hung.`,
        );
      await setTimeout(10);
      const before = pool.plugged_size_mib;
      pool = await this.#api.get('/hotplug/memory', MemoryPool);
      if (pool.plugged_size_mib > before) deadline = performance.now() + GROW_TIMEOUT_MS;
    }
  }

  setNetwork(settings: NetworkSettings): Promise<void> {
    return this.deps.vmm.uplink.set(settings);
  }

  async capture(folder: string, previous: SavedState | undefined, hooks: PauseHooks): Promise<Capture> {
    const { bootMib } = memoryOf(this.deps.info.shape);
    const status = await readFile(`/proc/${this.deps.vmm.process.pid}/status`, 'latin1').catch(() => '');
    const bytesOf = (field: string): number =>
      Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(status)?.[1] ?? 0) * 1024;
    const usage = {
      allBytes: (bootMib + (await this.#readPool()).plugged_size_mib) * MIB,
      writtenBytes: bytesOf('RssAnon') + bytesOf('VmSwap'),
    };
    const beforePause = async (): Promise<void> => {
      await hooks.beforePause();
      this.#channel = undefined;
      this.#isPausedByCapture = true;
    };
    const capture = await this.#capturer.capture(folder, previous, usage, { ...hooks, beforePause });
    const { moves, reverted } = capture.memory;
    this.#changedPages =
      previous && this.#changedPages && union(this.#changedPages, targetsOf(moves), reverted);
    return capture;
  }

  async keep(saved: SavedState): Promise<void> {
    if (this.#isPausedByCapture) this.#sleepsIn = saved;
    await this.#capturer.keep();
  }

  /** The guest has its own copy of its disk, and a merged copy of any layers of its memory. */
  async readsFrom(inode: bigint): Promise<boolean> {
    const names = [FILE.baseMemory, FILE.baseDisk].map((name) => this.#jail.outside(name));
    return (await Promise.all(names.map(inodeOf))).includes(inode);
  }

  async saveDisk(folder: string, previous: SavedState | undefined): Promise<Changes> {
    await this.deps.vmm.kill();
    return saveEndedDisk(this.#jail, folder, previous);
  }

  threadTimes(): Promise<ThreadTimes> {
    return threadTimesOf(this.deps.vmm.process.pid);
  }

  async kill(): Promise<void> {
    const { vmm } = this.deps;
    await vmm.kill();
    await releaseCgroup(vmm.folder);
    // After a failure, the next restore only has to merge the files itself.
    await this.#leaveFilesForWake().catch(() => undefined);
    await remove(vmm.folder);
  }

  async #leaveFilesForWake(): Promise<void> {
    const [{ loaded }, saved, changed] = [this.deps, this.#sleepsIn, this.#changedPages];
    this.#sleepsIn = undefined;
    if (!saved) return;
    await leaveDisk(this.#jail, saved);
    if (loaded && changed) await leaveMemory(this.#jail, { loaded, saved, changed });
  }

  /** Firecracker exits when its guest reboots or panics, and runs on when its guest halts or powers off. */
  async #untilEnded(idleSocket: Socket): Promise<string> {
    const { vmm, isStarted } = this.deps;
    const readConsole = (): Promise<string> => logTailIn(vmm.folder);
    const gone = vmm.untilEnded(idleSocket).then((reason) => `Firecracker ended (${reason})`);
    // The error of a boot quotes the console, which is all that there is to go by.
    if (!isStarted) return gone;
    await Promise.race([gone, untilHalted(readConsole, gone)]);
    const said = endIn(await readConsole());
    // The console is silent once the guest has used up its allowance.
    const hasRebooted = !said && (await vmm.process.exit())?.exitCode === 0;
    this.guestEnd = hasRebooted ? { how: 'reboot', isDiskSound: true } : said;
    return this.guestEnd ? describeEnd(this.guestEnd) : gone;
  }

  async #readPool(): Promise<z.infer<typeof MemoryPool>> {
    if (memoryOf(this.deps.info.shape).poolMib === 0) return { plugged_size_mib: 0, requested_size_mib: 0 };
    return this.#api.get('/hotplug/memory', MemoryPool);
  }
}
