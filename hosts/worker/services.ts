import type { LimitFunction } from 'p-limit';
import type { Logger } from 'pino';
import type { RestoreReason, Timings } from '../../schemas/events/events.js';
import type { Bus, BusOptions } from '../../src/bus/bus.js';
import type { Room } from '../../src/lifecycle/admission/memory.js';
import type { Watchdog } from '../drivers/watchdog/watchdog.js';
import type { SecretSources } from './secrets/sources.js';
import type { Peers } from './fleet/peers.js';
import type { Intake } from './intake/intake.js';
import type { Machines } from './machines/machines.js';
import type { Networks } from './machines/networks.js';
import type { Snapshots } from './snapshots/snapshots.js';
import type { OnStep } from './steps.js';

/** What a host has for as long as its worker runs. */
export interface Equipment {
  readonly hostId: string;
  readonly labels: Record<string, string>;
  readonly leaseMs: number;
  readonly log: Logger;
  readonly machines: Machines;
  readonly networks: Networks;
  readonly secrets: SecretSources;
  readonly snapshots: Snapshots;
  readonly watchdog: Watchdog;
  readonly room: Room;
  /** Limits how many machines are restored at once. */
  readonly restores: LimitFunction;
  /** Of the default template, as this host bakes it. */
  readonly defaultVersion: number;
  readonly step: OnStep;
  readonly onRestore: (reason: RestoreReason, timings: Timings) => void;
  readonly connect: (options: Pick<BusOptions, 'signal' | 'mayCall'>) => Promise<Bus>;
  readonly ensureStreams: (bus: Bus) => Promise<void>;
  /** Starts the work that is not for a VM. Gives the function that waits for it, once the host is stopping. */
  readonly serveBeside: (services: Services) => Promise<() => Promise<void>>;
}

/** What the parts of one host share, for one term of serving. */
export interface Services extends Equipment {
  /** Its calls wait while the lease has run out, and it is closed when the lease is lost. */
  readonly bus: Bus;
  readonly peers: Peers;
  readonly intake: Intake;
  /** Aborted when the host begins to move its VMs away. */
  readonly stopping: AbortSignal;
  /** Until when work in progress may go on then. */
  readonly drainByMs: () => number;
  /** Aborted when it may leave a VM that cannot be moved. */
  readonly exiting: AbortSignal;
}
