import type { Socket } from 'node:net';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import { MIB } from '../../../schemas/limits.js';
import type { Firewall } from '../../network/firewall/ruleset.js';
import { copy, dataExtents, toMoves, ZEROS } from '../../snapshots/extents/bulk.js';
import { type Extent, union } from '../../snapshots/extents/extents.js';
import { remove } from '../../snapshots/extents/files.js';
import { createCaptureFiles } from '../capture-files.js';
import type { Capture, Machine, PauseHooks } from '../driver.js';
import { describeEnd, type KernelEnd } from '../guest-end.js';
import { type ThreadTimes, threadTimesOf } from '../thread-times.js';
import type { VmmProcess } from '../vmm-process.js';
import { diskOn, SAVED_DISK } from './arguments.js';
import { FILE, type QemuInfo } from './files.js';
import { GuestWatch } from './guest-watch.js';
import { savePages } from './memory.js';
import { readOverlay } from './qcow2.js';
import { Qmp } from './qmp.js';
import { untilTimerIsRight } from './timer-check.js';

const FULL_DISK_RETRY_MS = 1000;

/** One machine that runs under QEMU. */
export class QemuMachine implements Machine {
  readonly platform: Platform;
  readonly exited: Promise<string>;
  guestEnd: KernelEnd | undefined;
  readonly #qmp: Qmp;
  readonly #watch: GuestWatch;
  #shouldRun = false;
  #timerCheck: Promise<void> | undefined;

  private constructor(
    private readonly vmm: VmmProcess,
    control: Socket,
    private readonly channel: Socket,
    private readonly info: QemuInfo,
  ) {
    this.platform = info.platform;
    this.#qmp = new Qmp(control, vmm);
    this.#watch = new GuestWatch(this.#qmp);
    this.exited = Promise.race([
      vmm.untilEnded(control).then((reason) => `QEMU ended (${reason})`),
      this.#watch.ended.then((end) => describeEnd((this.guestEnd = end))),
    ]);
    // QEMU pauses a guest whose write finds the host's disk full, and repeats the write on resume.
    this.onStall(() => {
      setTimeout(() => {
        if (this.#shouldRun && !this.#watch.hasShutDown) this.resume().catch(() => vmm.process.kill());
      }, FULL_DISK_RETRY_MS).unref();
    });
  }

  static async attach(vmm: VmmProcess, info: QemuInfo): Promise<QemuMachine> {
    const control = await vmm.connect(FILE.qmp);
    // The channel is connected before any state is loaded, so that the guest never sees its host go away.
    const channel = await vmm.connect(FILE.channel);
    const machine = new QemuMachine(vmm, control, channel, info);
    await machine.#qmp.execute('qmp_capabilities');
    // A boot's console goes to QEMU's output, and QEMU exits with its guest.
    if (!info.booted) machine.#watch.start(machine.exited);
    return machine;
  }

  /** For an adopted machine: sets `guestEnd` if its guest ended while it had no worker. */
  async catchUp(): Promise<void> {
    await this.#watch.catchUp();
    if (this.#watch.hasShutDown) await this.exited;
  }

  /** Does the part of `loadDevices` that can be done ahead. */
  async awaitDevices(): Promise<void> {
    await this.#qmp.execute('migrate-set-capabilities', {
      capabilities: [{ capability: 'events', state: true }],
    });
  }

  /** Puts a snapshot's blocks between the overlay and the template's disk. Their files must be in the folder. */
  async addSavedDisk(extents: Extent[]): Promise<void> {
    this.info.savedDisk = extents;
    await Promise.all([
      this.#qmp.execute('blockdev-add', SAVED_DISK),
      this.#qmp.execute('blockdev-reopen', { options: [diskOn('saved')] }),
    ]);
  }

  /**
   * Loads the devices' state from descriptor 3. Memory must be in place: devices read their queues from it.
   * The descriptor is a socket, as QEMU 11 takes no plain file there, and 7.2 has no `file:` address.
   */
  async loadDevices(state: Buffer): Promise<void> {
    this.vmm.process.socket?.end(state);
    await Promise.all([
      // The event "failed" is ignored. QEMU prints the reason only afterwards and then exits, which ends the wait.
      this.#qmp.until('loading the snapshot', ({ data }) => data?.status === 'completed'),
      this.#qmp.execute('migrate-incoming', { uri: 'fd:3' }),
    ]);
  }

  onStall(listener: () => void): void {
    this.#qmp.onEvent('BLOCK_IO_ERROR', listener);
  }

  async resume(): Promise<void> {
    this.#shouldRun = true;
    await this.#qmp.execute('cont');
  }

  async connect(): Promise<Socket> {
    if (this.info.booted && this.platform.accelerator === 'tcg')
      await (this.#timerCheck ??= untilTimerIsRight(this.vmm, this.#qmp));
    return this.channel;
  }

  /** A QEMU guest boots with all the memory that it may have. What it has not touched costs the host nothing. */
  grow(): Promise<void> {
    return Promise.resolve();
  }

  setNetwork(firewall: Firewall): Promise<void> {
    return this.vmm.uplink.set(firewall);
  }

  async capture(folder: string, { beforePause, afterPause }: PauseHooks): Promise<Capture> {
    const { shape: size, booted: isFreshBoot } = this.info;
    const inFolder = (name: string): string => join(this.vmm.folder, name);
    const memoryBytes = size.memoryMib * MIB;
    const { devices, memory, disk } = await createCaptureFiles(folder, size.memoryMib, size.diskMib);

    // What lies under the overlay never changes, so it is copied while the guest runs.
    const under = await this.#copyUnderOverlay(disk);
    // `capturePages` runs during the pause. It returns `finishPages`, which runs after the pause.
    const capturePages = isFreshBoot
      ? async () => {
          const all = await copy(inFolder(FILE.memory), memory, toMoves([[0, memoryBytes]]), ZEROS);
          return () => Promise.resolve(all);
        }
      : await savePages(this.vmm, this.#qmp, memoryBytes, memory);

    await beforePause();
    this.#shouldRun = false;
    // Stopping also finishes the disk's requests, and writes out the overlay's tables.
    await this.#qmp.execute('stop');
    if (this.#watch.hasShutDown)
      throw new TorporError('machine_failed', 'The guest ended during its capture.');
    const steps = [
      // Despite its name, this command needs no Xen. It saves the devices, and neither saves nor changes memory.
      this.#qmp.execute('xen-save-devices-state', { filename: devices, live: false }),
      capturePages(),
      this.#copyOverlay(disk, under),
    ] as const;
    // If one step fails, wait for the others, so that none is still at work on the machine or in the folder.
    await Promise.allSettled(steps);
    const [, finishPages, blocks] = await Promise.all(steps);
    await afterPause?.();
    const pages = await finishPages();
    return { devices, memory: { file: memory, extents: pages }, disk: { file: disk, extents: blocks } };
  }

  async saveDisk(file: string): Promise<Extent[]> {
    this.#shouldRun = false;
    // To QEMU a halted guest still runs, and the overlay's tables are not written out until it is stopped.
    await this.#qmp.execute('stop');
    return this.#copyOverlay(file, await this.#copyUnderOverlay(file));
  }

  threadTimes(): Promise<ThreadTimes> {
    return threadTimesOf(this.vmm.process.pid);
  }

  async kill(): Promise<void> {
    this.#shouldRun = false;
    await this.vmm.kill();
    this.channel.destroy();
    await remove(this.vmm.folder);
  }

  async #copyUnderOverlay(target: string): Promise<Extent[]> {
    const { booted: isFreshBoot, savedDisk } = this.info;
    if (!isFreshBoot) return copy(join(this.vmm.folder, FILE.savedDisk), target, toMoves(savedDisk));
    const base = join(this.vmm.folder, FILE.disk);
    return copy(base, target, toMoves(await dataExtents(base)), ZEROS);
  }

  /** Returns the ranges that `target` then has, with those of `under`. */
  async #copyOverlay(target: string, under: Extent[]): Promise<Extent[]> {
    const overlay = join(this.vmm.folder, FILE.overlay);
    const { data, zeros } = await readOverlay(overlay);
    return union(under, await copy(overlay, target, data), await copy(ZEROS, target, zeros));
  }
}
