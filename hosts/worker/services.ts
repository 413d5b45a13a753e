// What the wiring in startup/ can hand out. Every other file picks only the members that it uses.
import type { Semaphore } from 'async-mutex';
import type { Logger } from 'pino';
import type { Recorded } from '../../schemas/events/events.js';
import type { Bus } from '../../src/bus/bus.js';
import type { MemoryAdmission } from '../../src/lifecycle/admission/memory.js';
import type { Watchdog } from '../drivers/watchdog/watchdog.js';
import type { Peers } from './fleet/peers.js';
import type { Intake } from './intake/intake.js';
import type { MessageRun } from './intake/message-run.js';
import type { Machines } from './machines/machines.js';
import type { Networks } from './machines/networks.js';
import type { Telemetry } from './monitor/telemetry.js';
import type { Authority } from './secrets/authority.js';
import type { SecretSources } from './secrets/sources.js';
import type { Snapshots } from './snapshots/snapshots.js';
import type { OnStep } from './steps.js';
import type { HeadStarts } from './vm/machine/head-starts.js';

/** What a host has for as long as its worker process runs. */
export interface HostServices {
  readonly hostId: string;
  readonly labels: Record<string, string>;
  readonly leaseMs: number;
  readonly log: Logger;
  readonly machines: Machines;
  readonly networks: Networks;
  readonly secrets: SecretSources;
  readonly authority: Authority;
  readonly snapshots: Snapshots;
  readonly watchdog: Watchdog;
  /** Decides which VMs get this host's memory. */
  readonly memory: MemoryAdmission;
  /** Limits how many machines are restored at once. */
  readonly restoreSlots: Semaphore;
  /** The version of the default template that this host builds and uses. */
  readonly defaultVersion: number;
  /** Called at each labelled step, so that tests can crash the worker there. */
  readonly step: OnStep;
  readonly telemetry: Telemetry;
  /** What the operator wants in the events, beyond what they always have. */
  readonly recording: ReadonlySet<Recorded>;
}

/** Adds what lasts for one period of serving, under one lease (the right to run VMs; see fleet/lease.ts). */
export interface Services extends HostServices {
  /** Calls on this connection wait while the lease has run out. It is closed when the lease is lost. */
  readonly bus: Bus;
  readonly peers: Peers;
  readonly headStarts: HeadStarts;
  readonly intake: Intake;
  readonly messageRun: MessageRun;
  /** Aborted when the host begins to move its VMs away. */
  readonly stopping: AbortSignal;
  /** Once `stopping` is aborted, the time on `performance.now()` until which work in progress may go on. */
  readonly drainByMs: () => number;
  /** Aborted when the host must stop even if a VM cannot be moved. */
  readonly exiting: AbortSignal;
}
