import { availableParallelism, totalmem } from 'node:os';
import type { Logger } from 'pino';
import { Recorded } from '../../../schemas/events/events.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { MIB } from '../../../schemas/limits.js';
import { Labels } from '../../../schemas/values/options.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { DriverName } from '../../drivers/choose.js';
import { DEFAULT_NETWORK_LIMITS, type NetworkLimits } from '../../network/firewall/ruleset.js';
import type { OnStep } from '../steps.js';

/** The default share of memory for VMs. The rest is for the worker, the VMMs and the page cache. */
const MEMORY_SHARE = 0.8;
const CACHE_MIB = 20_480;

const LeaseDuration = PositiveDuration.refine(
  (text) => durationMs(text) >= 2000 && durationMs(text) <= 3_600_000,
  'must be from 2s to 1h',
);

export interface HostOptions {
  url: string;
  /** The environment that has the bus's credentials. */
  environment?: NodeJS.ProcessEnv;
  dataDir: string;
  /** A folder or `s3://BUCKET`. The default is `store` in the data folder. */
  store?: string | undefined;
  /** The file with the keys that encrypt the store. */
  storeKey?: string | undefined;
  /** The most memory that a VM of the default template may have. */
  maxMemoryMib?: number | undefined;
  /** The path of the operator's list of secrets. */
  secrets?: string | undefined;
  /** The folder to look in for that list, if `secrets` is not given. The default is the data folder. */
  configDir?: string;
  driver?: DriverName | undefined;
  /** The CPU baseline: the processor features that the default template may use. */
  cpu?: string | undefined;
  label?: Record<string, string> | undefined;
  /** The memory for all of this host's VMs together. */
  memoryMib?: number | undefined;
  cacheMib?: number | undefined;
  maxRestores?: number | undefined;
  /** The limits on each VM's network. */
  networkMbps?: number | undefined;
  networkConnections?: number | undefined;
  lease?: string | undefined;
  drainGrace?: string | undefined;
  gcEvery?: string | undefined;
  /** The number of replicas for the streams that this host creates. */
  replicas?: number | undefined;
  /** The bus is the private one of `torpor up`. The host skips the checks of its settings, and migrates it itself. */
  ownsBus?: boolean;
  /** The address on which to serve health and metrics. */
  listen?: string | undefined;
  record?: string[] | undefined;
  log: Logger;
  /** Called with a description of each slow step of the start. */
  progress: (text: string) => void;
  /** Aborting it interrupts the start, or makes the host hibernate its VMs and stop. */
  signal: AbortSignal;
  onStep?: OnStep;
}

interface HostSettings {
  labels: Record<string, string>;
  leaseMs: number;
  graceMs: number;
  gcEveryMs: number;
  memoryMib: number;
  cacheBytes: number;
  maxRestores: number;
  networkLimits: NetworkLimits;
  recording: Set<Recorded>;
}

export function settingsOf(options: HostOptions): HostSettings {
  const allBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  return {
    labels: parse(Labels, options.label ?? {}, '--label'),
    leaseMs: durationMs(parse(LeaseDuration, options.lease ?? '15s', '--lease')),
    graceMs: durationMs(parse(PositiveDuration, options.drainGrace ?? '10s', '--drain-grace')),
    gcEveryMs: durationMs(parse(PositiveDuration, options.gcEvery ?? '1h', '--gc-every')),
    memoryMib: options.memoryMib ?? Math.floor((MEMORY_SHARE * allBytes) / MIB),
    cacheBytes: (options.cacheMib ?? CACHE_MIB) * MIB,
    maxRestores: options.maxRestores ?? 2 * availableParallelism(),
    networkLimits: {
      mbps: options.networkMbps ?? DEFAULT_NETWORK_LIMITS.mbps,
      connections: options.networkConnections ?? DEFAULT_NETWORK_LIMITS.connections,
    },
    recording: new Set(options.record?.map((what) => parse(Recorded, what, `--record ${what}`))),
  };
}
