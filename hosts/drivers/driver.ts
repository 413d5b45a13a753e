// What the worker needs from a hypervisor. `firecracker/` and `qemu/` implement these interfaces.
import type { Duplex } from 'node:stream';
import type { MachineSize, Platform } from '../../schemas/guest/machine.js';
import type { Image } from '../image/image.js';
import type { Changes } from '../snapshots/extents/change-writer.js';
import type { Layer } from '../snapshots/extents/layers.js';
import type { NetworkSettings } from '../network/uplink.js';
import type { KernelEnd } from './guest-end.js';
import type { ThreadTimes } from './thread-times.js';

/** A machine's state at one instant. `memory` and `disk` have only what differs from the machine's template. */
export interface SavedState {
  devices: string;
  memory: Layer[];
  disk: Layer[];
}

/** What a capture has written. For a machine with no template, `memory` and `disk` are whole files. */
export interface Capture {
  devices: string;
  memory: Changes;
  disk: Changes;
}

/** The image that a machine boots from. A driver never writes to these files. */
export interface BootFiles extends Image {
  /** Measures the rate of the host's time stamp counter, which an emulated kernel cannot do itself. */
  measureTscKhz: () => Promise<number>;
}

/** A template's complete files. All its clones share them, so a driver never writes to them. */
export interface TemplateFiles extends Pick<Image, 'system' | 'root' | 'disk'> {
  memory: string;
}

/** The size and platform that a machine had when it was captured. */
export interface MachineSpec {
  shape: MachineSize;
  platform: Platform;
}

export interface DriverOptions {
  /** An existing folder, which will hold the machines' folders. */
  folder: string;
  /** The CPU baseline for the machines that the driver boots. */
  cpu?: string | undefined;
}

/**
 * Runs machines on this host. Each machine has a folder of its own, whose name identifies it. The driver makes its own
 * links to the files that it is given, so the caller may remove them once a restore has returned.
 */
export interface Driver {
  /** The platform of the machines that this driver boots, as far as it is known before a boot. */
  readonly platform: Platform;
  /** The exact platform of a booted machine, given the CPU flags that its guest kernel lists. */
  platformSeen(cpuFlags: string[]): Platform;
  /** Returns why a snapshot that was taken on `platform` cannot run here, or undefined if it can. */
  refusal(platform: Platform): string | undefined;
  /** Returns a paused machine. It has no template, so a capture of it is complete. */
  boot(folder: string, size: MachineSize, files: BootFiles): Promise<Machine>;
  /** Does the part of a restore that needs no snapshot. A failure leaves nothing behind. */
  prepare(folder: string, spec: MachineSpec, template: TemplateFiles): Promise<EmptyMachine>;
  /**
   * Takes over a running or paused machine from an earlier worker. Undefined if it is gone or is another driver's.
   * A machine whose guest has ended meanwhile is returned too, with its `guestEnd` set.
   */
  adopt(folder: string): Promise<Machine | undefined>;
}

/** A VMM that runs no guest yet. No worker adopts it. */
export interface EmptyMachine extends Pick<Machine, 'setNetwork' | 'kill'> {
  isAlive(): Promise<boolean>;
  /**
   * Finishes the restore, and returns a paused machine. It can be called once, and a failure leaves nothing behind.
   * Files may be added beside those of `saved`.
   */
  load(saved: SavedState): Promise<Machine>;
}

/** `Machine.capture` awaits these hooks just before and just after the work that needs the machine paused. */
export interface PauseHooks {
  /** Freezes the guest. It is called once all but a few milliseconds of the work before the pause is done. */
  beforePause: () => Promise<unknown>;
  /** Called as soon as the machine may be resumed. The capture's files are not finished yet. */
  afterPause?: (() => Promise<void>) | undefined;
  /** The machine will not be resumed before the capture has returned, which saves some work. */
  staysPaused?: boolean | undefined;
}

export interface Machine {
  readonly folder: string;
  /** What a host will need in order to restore a capture of this machine. */
  readonly platform: Platform;
  /** Settles with the reason when the machine has ended, for any cause. */
  readonly exited: Promise<string>;
  /** Set by the time that `exited` settles, if the guest ended by itself. */
  readonly guestEnd: KernelEnd | undefined;
  /** Calls `listener` when the machine stalls because a disk write failed on the host. It continues by itself. */
  onStall(listener: () => void): void;
  /** Does nothing if the machine is running. */
  resume(): Promise<void>;
  /** Returns the channel to the guest's PID 1. Call it after each resume, because a capture may break the channel. */
  connect(): Promise<Duplex>;
  /** Returns once the running guest has at least this much memory. */
  grow(memoryMib: number): Promise<void>;
  /** A machine has no network until this is called. It is cheap to repeat, and restarts a network that has stopped. */
  setNetwork(settings: NetworkSettings): Promise<void>;
  /**
   * Writes into `folder` how the machine differs from `previous`, or without that from its template. `previous` must be
   * the state that was loaded or last kept, or that of a later capture. It does not resume the machine, even on failure.
   */
  capture(folder: string, previous: SavedState | undefined, hooks: PauseHooks): Promise<Capture>;
  /**
   * Says that the latest capture has become `saved`, so that the next one need not look at the same changes again. If
   * this is left out or fails, the next one is only slower. Files may be added beside those of `saved`.
   */
  keep(saved: SavedState): Promise<void>;
  /** Whether the guest still reads from the file with this inode, so that damage to the file is damage to the guest. */
  readsFrom(inode: bigint): Promise<boolean>;
  /** Once the guest has ended, writes into `folder` what a capture's `disk` would have. */
  saveDisk(folder: string, previous: SavedState | undefined): Promise<Changes>;
  /** What the VMM's threads have asked of the host's CPUs. */
  threadTimes(): Promise<ThreadTimes>;
  /** Returns once the machine's processes and its folder are gone. */
  kill(): Promise<void>;
}
