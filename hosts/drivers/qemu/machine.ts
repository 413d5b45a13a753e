import type { Socket } from 'node:net';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import type { Platform } from '../../../schemas/guest/machine.js';
import { MIB } from '../../../schemas/limits.js';
import type { NetworkSettings } from '../../network/uplink.js';
import type { Changes, ChangeWriter } from '../../snapshots/extents/change-writer.js';
import { allOrFirstError } from '../../snapshots/extents/concurrency.js';
import { remove } from '../../snapshots/extents/files.js';
import { toMoves } from '../../snapshots/extents/layers.js';
import { DEVICES_FILE, layerWriter, wholeWriter } from '../capture-files.js';
import type { Capture, Machine, PauseHooks, SavedState } from '../driver.js';
import { describeEnd, type KernelEnd } from '../guest-end.js';
import { writeMachineInfo } from '../machine-folder.js';
import { type ThreadTimes, threadTimesOf } from '../thread-times.js';
import type { VmmProcess } from '../vmm-process.js';
import { QemuDisk } from './disk.js';
import { FILE, type QemuInfo } from './files.js';
import { GuestMemory } from './guest-memory.js';
import { GuestWatch } from './guest-watch.js';
import { MemoryCapture } from './memory-capture.js';
import type { QemuSetup } from './probe.js';
import { CLUSTER_BYTES } from './qcow2.js';
import { Qmp } from './qmp.js';
import { untilTimerIsRight } from './timer-check.js';

const FULL_DISK_RETRY_MS = 1000;

/** One machine that runs under QEMU. */
export class QemuMachine implements Machine {
  readonly folder: string;
  readonly platform: Platform;
  readonly exited: Promise<string>;
  guestEnd: KernelEnd | undefined;
  readonly #qmp: Qmp;
  readonly #watch: GuestWatch;
  readonly #disk: QemuDisk;
  #memory: GuestMemory | undefined;
  /** See `MemoryCapture`. An adopted machine's marks may be from a capture that was never kept. */
  #areMarksRight = false;
  #shouldRun = false;
  #timerCheck: Promise<void> | undefined;

  private constructor(
    private readonly vmm: VmmProcess,
    control: Socket,
    private readonly channel: Socket,
    private readonly info: QemuInfo,
    private readonly setup: Pick<QemuSetup, 'canTrackWrites'>,
  ) {
    this.folder = vmm.folder;
    this.platform = info.platform;
    this.#qmp = new Qmp(control, vmm);
    this.#watch = new GuestWatch(this.#qmp);
    this.#disk = new QemuDisk(vmm.folder, this.#qmp, info);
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

  static async attach(vmm: VmmProcess, info: QemuInfo, setup: QemuSetup): Promise<QemuMachine> {
    const control = await vmm.connect(FILE.qmp);
    // The channel is connected before any state is loaded, so that the guest never sees its host go away.
    const channel = await vmm.connect(FILE.channel);
    const machine = new QemuMachine(vmm, control, channel, info, setup);
    await machine.#qmp.execute('qmp_capabilities');
    // A boot's console goes to QEMU's output, and QEMU exits with its guest.
    if (!info.booted) machine.#watch.start(machine.exited);
    return machine;
  }

  /** For an adopted machine: lets the last worker's requests end, and sets `guestEnd` if its guest has ended. */
  async catchUp(): Promise<void> {
    if (!this.info.booted) await (await this.#findMemory()).mapper?.untilIdle();
    await this.#watch.catchUp();
    if (this.#watch.hasShutDown) await this.exited;
  }

  /** Does the part of `load` that can be done ahead. */
  async prepareLoad(): Promise<void> {
    await this.#qmp.execute('migrate-set-capabilities', {
      capabilities: [{ capability: 'events', state: true }],
    });
    await this.#findMemory();
  }

  /** Loads a snapshot into an empty QEMU. If it fails, nothing is at work in the folder any longer. */
  async load({ memory, disk }: SavedState, devices: Buffer): Promise<void> {
    await allOrFirstError([(await this.#findMemory()).load(memory), this.#disk.load(disk)]);
    await allOrFirstError([this.#loadDevices(devices), writeMachineInfo(this.folder, FILE.info, this.info)]);
  }

  /**
   * Loads the devices' state from descriptor 3. Memory must be in place: devices read their queues from it.
   * The descriptor is a socket, as QEMU 11 takes no plain file there, and 7.2 has no `file:` address.
   */
  async #loadDevices(state: Buffer): Promise<void> {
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

  setNetwork(settings: NetworkSettings): Promise<void> {
    return this.vmm.uplink.set(settings);
  }

  async capture(folder: string, previous: SavedState | undefined, hooks: PauseHooks): Promise<Capture> {
    if (this.info.booted) return this.#captureWhole(folder, hooks);
    const willResume = !hooks.staysPaused;
    const base = join(this.folder, FILE.memory);
    const writers = {
      memory: layerWriter(folder, 'memory', { base, previous }),
      disk: this.#diskWriter(folder, previous),
    };
    const memory = await this.#findMemory();
    const pages = new MemoryCapture({
      memory,
      writer: writers.memory,
      base,
      previous: previous?.memory,
      isTracked: this.setup.canTrackWrites && ((await memory.mapper?.trackWrites()) ?? false),
      areMarksRight: this.#areMarksRight,
      isReadable: this.vmm.process.isChild,
    });
    this.#areMarksRight = false;

    await pages.beforeFreeze();
    const [{ top, hasNext }] = await allOrFirstError([
      this.#disk.prepare({ withNext: willResume }),
      hooks.beforePause(),
      pages.whileFreezing(),
    ]);
    await this.#stop();
    const [devices, lastOverlay] = await allOrFirstError([
      this.#saveDevices(folder),
      hasNext ? this.#disk.switchOverlay(top) : top,
      pages.inPause({ willResume }),
    ]);
    const saveRest = (): Promise<unknown> =>
      allOrFirstError([
        pages.afterPause(),
        this.#disk.save(writers.disk, lastOverlay, { isComplete: !previous }),
      ]);
    if (!hasNext) await saveRest();
    await hooks.afterPause?.();
    if (hasNext) await saveRest();
    return { devices, memory: writers.memory.changes, disk: writers.disk.changes };
  }

  async keep(saved: SavedState): Promise<void> {
    this.#areMarksRight = true;
    await this.#disk.rebase(saved.disk);
  }

  async readsFrom(inode: bigint): Promise<boolean> {
    return (await this.#disk.reads(inode)) || (await this.#findMemory()).maps(inode);
  }

  async saveDisk(folder: string, previous: SavedState | undefined): Promise<Changes> {
    this.#shouldRun = false;
    // To QEMU a halted guest still runs, and the overlay's tables are not written out until it is stopped.
    await this.#qmp.execute('stop');
    const writer = this.#diskWriter(folder, previous);
    await this.#disk.save(writer, Infinity, { isComplete: !previous });
    return writer.changes;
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

  /** A machine that was booted has its memory in a file, and all of it is copied during the pause. */
  async #captureWhole(folder: string, { beforePause, afterPause }: PauseHooks): Promise<Capture> {
    const { memoryMib, diskMib } = this.info.shape;
    const memory = await wholeWriter(folder, 'memory', memoryMib * MIB);
    const disk = await wholeWriter(folder, 'disk', diskMib * MIB);
    await beforePause();
    await this.#stop();
    const [devices] = await allOrFirstError([
      this.#saveDevices(folder),
      memory.add(join(this.folder, FILE.memory), toMoves([[0, memoryMib * MIB]])),
      this.#disk.save(disk, Infinity, { isComplete: true }),
    ]);
    await afterPause?.();
    return { devices, memory: memory.changes, disk: disk.changes };
  }

  /** Stopping also finishes the disk's requests, and writes out the overlay's tables. */
  async #stop(): Promise<void> {
    this.#shouldRun = false;
    await this.#qmp.execute('stop');
    if (this.#watch.hasShutDown)
      throw new TorporError('machine_failed', 'The guest ended during its capture.');
  }

  async #saveDevices(folder: string): Promise<string> {
    const filename = join(folder, DEVICES_FILE);
    // Despite its name, this command needs no Xen. It saves the devices, and neither saves nor changes memory.
    await this.#qmp.execute('xen-save-devices-state', { filename, live: false });
    return filename;
  }

  #diskWriter(folder: string, previous: SavedState | undefined): ChangeWriter {
    return layerWriter(folder, 'disk', {
      base: join(this.folder, FILE.disk),
      previous,
      unitBytes: CLUSTER_BYTES,
    });
  }

  async #findMemory(): Promise<GuestMemory> {
    return (this.#memory ??= await GuestMemory.find(this.vmm, this.#qmp, this.info.shape.memoryMib * MIB));
  }
}
