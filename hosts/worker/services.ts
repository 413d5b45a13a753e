import type { Logger } from 'pino';
import type { Bus } from '../../src/bus/bus.js';
import type { SecretSources } from '../secrets/sources.js';
import type { Machines } from './machines.js';
import type { Networks } from './networks.js';
import type { Snapshots } from './snapshots.js';
import type { OnStep } from './steps.js';

/** What the parts of one host share. */
export interface Services {
  readonly hostId: string;
  readonly bus: Bus;
  readonly log: Logger;
  readonly machines: Machines;
  readonly networks: Networks;
  readonly secrets: SecretSources;
  readonly snapshots: Snapshots;
  /** Of the default template, as this host bakes it. */
  readonly defaultVersion: number;
  readonly step: OnStep;
  /** Aborted when the host begins to stop. */
  readonly stopping: AbortSignal;
}
