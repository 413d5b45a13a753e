import type { Duplex } from 'node:stream';
import type { Platform, Shape } from '../../schemas/machine.js';
import type { Layer } from '../extents/extents.js';

/** A machine at one instant. Memory and disk hold only what differs from the base that it was restored on. */
export interface Capture {
  devices: string;
  memory: Layer;
  disk: Layer;
}

export interface BootFiles {
  kernel: string;
  initramfs: string;
  /** The read-only disk with the supervisor. */
  system: string;
  /** The root disk. It is never written. */
  disk: string;
  /** Of the host's time stamp counter. An emulated kernel cannot measure it. */
  tscKhz: number;
}

/** A template's whole files. They are shared by all its clones and never written. */
export interface Base {
  memory: string;
  disk: string;
  system: string;
}

/**
 * Runs machines on this host. Each has a folder of its own, whose name identifies it. The driver keeps the
 * files that it is given alive by itself, so the caller may remove them once a restore has returned.
 */
export interface Driver {
  readonly platform: Platform;
  /** Why a snapshot that was taken on `platform` cannot run here, if it cannot. */
  refusal(platform: Platform): string | undefined;
  /** The machine is paused. Its base is empty, so a capture of it is complete. */
  boot(folder: string, shape: Shape, files: BootFiles): Promise<Machine>;
  /** The machine is paused. A failure leaves nothing behind. */
  restore(folder: string, shape: Shape, base: Base, capture: Capture): Promise<Machine>;
  /** Takes over a machine that an earlier worker left, running or paused. Undefined if it is gone. */
  adopt(folder: string): Promise<Machine | undefined>;
  /** Ends whatever runs for this folder, and removes the folder. */
  discard(folder: string): Promise<void>;
}

export interface Machine {
  /** Settles with the reason when the machine has ended, for any cause. */
  readonly exited: Promise<string>;
  /** Called when the machine waits because a write to its disk failed on the host. It goes on by itself. */
  onStall(listener: () => void): void;
  /** Does nothing if it is running. */
  resume(): Promise<void>;
  /** The channel to the supervisor. Ask after each resume: a capture may have broken the one before. */
  connect(): Promise<Duplex>;
  /**
   * Writes the machine's state into `folder` and leaves it paused, also on failure.
   * `beforePause` is awaited after the work that can be done while the machine runs.
   */
  capture(folder: string, beforePause: () => Promise<void>): Promise<Capture>;
  /** Returns once the process and its folder are gone. */
  kill(): Promise<void>;
}
