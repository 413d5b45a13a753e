import type { Duplex } from 'node:stream';
import type { Platform, Shape } from '../../schemas/guest/machine.js';
import type { Layer } from '../snapshots/extents/extents.js';
import type { Firewall } from '../network/firewall/ruleset.js';

/** A machine at one instant. Memory and disk hold only what differs from the base that it was restored on. */
export interface Capture {
  devices: string;
  memory: Layer;
  disk: Layer;
}

/** In the order that the guest has them. A driver writes to none of these files. */
interface Disks {
  /** Read-only, with the supervisor. */
  system: string;
  /** Read-only, with the image. */
  root: string;
  /** Writable in the guest, with what it has changed of the image. */
  disk: string;
}

export interface BootFiles extends Disks {
  kernel: string;
  initramfs: string;
  /** Of the host's time stamp counter. An emulated kernel cannot measure it. */
  measureTscKhz: () => Promise<number>;
}

/** A template's whole files. They are shared by all its clones. */
export interface Base extends Disks {
  memory: string;
}

/** What a machine was when it was captured. */
export interface Model {
  shape: Shape;
  platform: Platform;
}

export interface DriverOptions {
  /** Where the machines' folders will be. It exists. */
  folder: string;
  /** The CPU baseline of the machines that it boots. */
  cpu?: string | undefined;
}

/**
 * Runs machines on this host. Each has a folder of its own, whose name identifies it. The driver keeps the
 * files that it is given alive by itself, so the caller may remove them once a restore has returned.
 */
export interface Driver {
  /** Of the machines that it boots, as far as that is known before. */
  readonly platform: Platform;
  /** Of a machine that it booted, whose kernel lists these CPU flags. */
  platformSeen(cpuFlags: string[]): Platform;
  /** Why a snapshot that was taken on `platform` cannot run here, if it cannot. */
  refusal(platform: Platform): string | undefined;
  /** The machine is paused. Its base is empty, so a capture of it is complete. */
  boot(folder: string, shape: Shape, files: BootFiles): Promise<Machine>;
  /** The machine is paused. A failure leaves nothing behind. Files may be added beside those of `capture`. */
  restore(folder: string, model: Model, base: Base, capture: Capture): Promise<Machine>;
  /** Takes over a machine that an earlier worker left, running or paused. Undefined if it is gone or another driver's. */
  adopt(folder: string): Promise<Machine | undefined>;
}

/** Both are awaited. */
export interface Pause {
  /** Follows the work that can be done while the machine runs. */
  beforePause: () => Promise<unknown>;
  /** The machine may be resumed from here on, while the files are finished. */
  afterPause?: (() => Promise<void>) | undefined;
}

export interface Machine {
  /** What a capture of it will need. */
  readonly platform: Platform;
  /** Settles with the reason when the machine has ended, for any cause. */
  readonly exited: Promise<string>;
  /** Called when the machine waits because a write to its disk failed on the host. It goes on by itself. */
  onStall(listener: () => void): void;
  /** Does nothing if it is running. */
  resume(): Promise<void>;
  /** The channel to the supervisor. Ask after each resume: a capture may have broken the one before. */
  connect(): Promise<Duplex>;
  /** Returns once the running guest has at least this much memory. */
  grow(memoryMib: number): Promise<void>;
  /** A machine starts with no network. This is cheap to repeat, and mends a network that has stopped. */
  setNetwork(firewall: Firewall): Promise<void>;
  /** Writes the machine's state into `folder`. It does not resume the machine, not even on failure. */
  capture(folder: string, pause: Pause): Promise<Capture>;
  /** Returns once its processes and its folder are gone. */
  kill(): Promise<void>;
}
