// Starts a host: opens this computer's data folder, drivers, store and bus, and wires them together.
import { mkdir, statfs } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { Semaphore } from 'async-mutex';
import { Bus, type BusOptions } from '../../../src/bus/bus.js';
import { inspectBus } from '../../../src/bus/connection/inspect.js';
import { migrate } from '../../../src/bus/streams/migrations/migrate.js';
import { ensureStreams } from '../../../src/bus/streams/set-up.js';
import { MemoryAdmission } from '../../../src/lifecycle/admission/memory.js';
import { Tracing } from '../../../src/tracing/tracing.js';
import { chooseDrivers } from '../../drivers/choose.js';
import { Watchdog } from '../../drivers/watchdog/watchdog.js';
import { redactionKeyOf } from '../../guest/channel/encryption.js';
import { networkObstacle } from '../../network/probe.js';
import { bindStore } from '../../snapshots/collection/bind.js';
import { collectPeriodically } from '../../snapshots/collection/periodic.js';
import { stopBulkThreads } from '../../snapshots/extents/bulk.js';
import { normalizeLocation } from '../../snapshots/stores/location.js';
import { openStore } from '../../snapshots/stores/open-store.js';
import { HostDatabase } from '../database/host-database.js';
import { type Lease, RENEWALS } from '../fleet/lease.js';
import { FleetMembership } from '../fleet/membership.js';
import { assertHostIdUnused, type Endings } from '../intake/dispatcher.js';
import { Machines } from '../machines/machines.js';
import { Networks } from '../machines/networks.js';
import { Telemetry } from '../monitor/telemetry.js';
import { Authority } from '../secrets/authority.js';
import { SecretSources } from '../secrets/sources.js';
import { Snapshots } from '../snapshots/snapshots.js';
import { DEFAULT_MAX_MEMORY_MIB } from '../templates/boot.js';
import { serveBuilds } from '../templates/build-server.js';
import { ensureDefaultTemplate } from '../templates/default-template.js';
import { type HostOptions, settingsOf } from './host-options.js';
import { ServingPeriod, type ServingPeriodDeps } from './serving-period.js';

const SECRETS_FILE = 'secrets.yaml';
const TMPFS_MAGIC = 0x01021994;
const MAX_LEASE_CALL_MS = 5000;

export interface Host {
  id: string;
  driver: string;
  /** Why that driver was chosen. */
  reason: string;
  accelerator: string;
  /** The port that serves health and metrics. */
  port: number | undefined;
  /** Resolves once the host has stopped, with how each VM was left. */
  stopped: Promise<Endings>;
}

type Closer = (() => void) | (() => Promise<unknown>);

/** Tests replace these two with fakes that need no real VM. */
const REAL_MACHINERY = { chooseDrivers, ensureDefaultTemplate };

/** Returns once the host serves, and has published `host.joined`. A first start also builds the default template. */
export async function startHost(options: HostOptions, machinery = REAL_MACHINERY): Promise<Host> {
  const closers: Closer[] = [stopBulkThreads];
  const close = async (): Promise<void> => {
    for (const closer of closers.splice(0).reverse()) await closer();
  };
  try {
    const host = await assemble(options, machinery, (closer) => closers.push(closer));
    return { ...host, stopped: host.stopped.finally(close) };
  } catch (error) {
    await close();
    throw error;
  }
}

async function assemble(
  options: HostOptions,
  machinery: typeof REAL_MACHINERY,
  atClose: (closer: Closer) => void,
): Promise<Host> {
  const { url, environment, cpu, replicas, log, signal, progress } = options;
  const warn = (message: string): void => log.warn(message);
  const {
    labels,
    leaseMs,
    graceMs,
    gcEveryMs,
    memoryMib,
    cacheBytes,
    maxRestores,
    recording,
    networkLimits,
  } = settingsOf(options);
  const tracing = await Tracing.open('torpor-host', warn);
  atClose(tracing.close);
  const monitor =
    options.listen === undefined
      ? undefined
      : await (await import('../monitor/monitor.js')).Monitor.listen(options.listen);
  atClose(() => monitor?.close());

  const dataDir = resolve(options.dataDir);
  const folder = join(dataDir, 'machines');
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if ((await statfs(dataDir)).type === TMPFS_MAGIC)
    log.warn(`${dataDir} is in memory (tmpfs). A reboot loses it, and running VMs are lost if it fills up.`);
  const secretsFile = options.secrets ?? join(options.configDir ?? dataDir, SECRETS_FILE);
  const secrets = await SecretSources.open(secretsFile, { mustExist: options.secrets !== undefined });
  const database = new HostDatabase(join(dataDir, 'journal.sqlite'));
  atClose(() => database.close());
  const { hostId } = database;
  const driverName = options.driver ?? 'auto';
  const { drivers, reason: driverReason } = await machinery.chooseDrivers(driverName, { folder, cpu });
  const keyFile = options.storeKey === undefined ? undefined : resolve(options.storeKey);
  const location = normalizeLocation(options.store ?? join(dataDir, 'store'));
  const opened = await openStore({ location, keyFile, mustExist: database.hasUsedStore(location) });
  database.addStore(location);

  const connect = (more: Partial<BusOptions>): Promise<Bus> =>
    Bus.connect({ url, environment, name: `torpor ${hostId}`, onTrouble: warn, ...more });
  // The lease has a connection of its own, whose calls time out at about the time that the next renewal is due.
  const timeoutMs = Math.min(Math.max(leaseMs / RENEWALS, 1000), MAX_LEASE_CALL_MS);
  const bus = await connect({ name: `torpor ${hostId} lease`, signal, timeoutMs });
  atClose(() => bus.close());
  const interrupt = (): void => void bus.close();
  signal.addEventListener('abort', interrupt);
  const setUpStreams = (on: Bus): Promise<void> => ensureStreams(on, { replicas, signal, onWait: warn });
  for (const warning of options.ownsBus ? [] : await inspectBus(bus)) log.warn(warning);
  if (options.ownsBus) await migrate(connect, { replicas, ownHost: hostId, progress, signal });
  await setUpStreams(bus);
  await assertHostIdUnused(bus, hostId);
  const { store, outage } = await bindStore(bus, opened);
  if (outage) log.warn(outage.message);

  const watchdog = new Watchdog(hostId);
  atClose(() => watchdog.close());
  const machines = new Machines(folder, drivers, { bus, database, watchdog, log, memoryMib });
  atClose(() => machines.close());
  const networks = new Networks(await networkObstacle(), networkLimits, bus, log);
  if (networks.obstacle !== undefined) log.warn(`VMs on this host get no network: ${networks.obstacle}.`);
  const cacheFolder = join(dataDir, 'cache');
  const snapshots = await Snapshots.open(cacheFolder, { store, database, log, limitBytes: cacheBytes });
  atClose(() => snapshots.close());
  const defaultVersion = await machinery.ensureDefaultTemplate(
    { log, machines, networks, snapshots, bus, stopping: signal },
    { maxMemoryMib: options.maxMemoryMib ?? DEFAULT_MAX_MEMORY_MIB, progress },
  );
  // The store is bound by now, because the default template is in it.
  const binding = await bus.store.binding.get();
  machines.redactionKey = binding && redactionKeyOf(binding.value.id);
  signal.throwIfAborted();
  signal.removeEventListener('abort', interrupt);

  const deps: ServingPeriodDeps = {
    hostId,
    labels,
    leaseMs,
    log,
    machines,
    networks,
    secrets,
    authority: new Authority(bus, store),
    snapshots,
    watchdog,
    defaultVersion,
    connect,
    memory: new MemoryAdmission(memoryMib),
    restoreSlots: new Semaphore(maxRestores),
    step: options.onStep ?? (() => undefined),
    telemetry: new Telemetry(tracing, monitor?.metrics),
    recording,
    ensureStreams: setUpStreams,
    async startBackgroundWork(services) {
      const collection = { url, location, keyFile, everyMs: gcEveryMs, log };
      const collecting = collectPeriodically({ ...collection, bus: services.bus, signal: services.stopping });
      const buildEnded = await serveBuilds(services, join(dataDir, 'builds'));
      return () => collecting.then(buildEnded);
    },
  };
  await watchdog.start(await machines.tokens());
  const startServing = (lease: Lease): ServingPeriod => new ServingPeriod(deps, lease);
  const membership = new FleetMembership({ ...deps, bus, signal, graceMs, driverReason, startServing });
  if (monitor) monitor.sources = { bus, memory: deps.memory, host: membership };
  await membership.joined;
  const { driver, accelerator } = machines.driver.platform;
  const { stopped } = membership;
  return { id: hostId, driver, reason: driverReason, accelerator, port: monitor?.port, stopped };
}
