import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { mkdir, statfs } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import type { Logger } from 'pino';
import { toCloudEvent } from '../../schemas/events.js';
import { Bus } from '../../src/bus/bus.js';
import { consume, type ConsumerName } from '../../src/bus/consumers.js';
import { publishEvent } from '../../src/bus/events.js';
import type { Message } from '../../src/bus/messages.js';
import { serveStatus } from '../../src/bus/status.js';
import { ensureStreams } from '../../src/bus/streams.js';
import { vmTable } from '../../src/bus/table.js';
import { isAwake } from '../../src/lifecycle/change.js';
import { chooseDrivers, type DriverName } from '../drivers/choose.js';
import { stopBulkThreads } from '../extents/bulk.js';
import { Journal } from '../journal/journal.js';
import { SecretSources } from '../secrets/sources.js';
import { DirectoryStore } from '../snapshots/directory-store.js';
import type { Ending } from './actor/actor.js';
import { onAlarm, onArrival, sweep } from './arrivals.js';
import { DEFAULT_MAX_MEMORY_MIB } from './boot.js';
import { serveBuilds } from './build/builds.js';
import { ensureDefaultTemplate } from './default-template.js';
import { Dispatcher } from './dispatcher.js';
import { takeCommand } from './intake.js';
import { Machines } from './machines.js';
import { Networks } from './networks.js';
import type { Services } from './services.js';
import { Snapshots } from './snapshots.js';
import type { OnStep } from './steps.js';

const SECRETS_FILE = 'secrets.yaml';
const TMPFS = 0x01021994;

export interface HostOptions {
  url: string;
  dataDir: string;
  /** A folder. The default is `store` in the data folder. */
  store?: string | undefined;
  /** The most memory that a VM of the default template may have. */
  maxMemoryMib?: number | undefined;
  /** The operator's list of secrets. */
  secrets?: string | undefined;
  /** Where that list may be, if none is named. The default is the data folder. */
  configDir?: string;
  driver?: DriverName | undefined;
  /** The CPU baseline that the default template is baked to. */
  cpu?: string | undefined;
  log: Logger;
  /** Told of slow work at the start. */
  progress: (text: string) => void;
  /** Aborting it interrupts the start, or makes the host hibernate its VMs and stop. */
  signal: AbortSignal;
  onStep?: OnStep;
}

export interface Host {
  id: string;
  driver: string;
  /** Why that driver was chosen. */
  reason: string;
  accelerator: string;
  /** Settles after the signal, with how each VM was left. */
  stopped: Promise<Map<string, Ending>>;
}

/** Returns once the host serves, and has published `host.joined`. */
export async function startHost(options: HostOptions): Promise<Host> {
  const { log, signal } = options;
  const dataDir = resolve(options.dataDir);
  const folder = join(dataDir, 'machines');
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if ((await statfs(dataDir)).type === TMPFS) {
    log.warn(`${dataDir} is in memory (tmpfs). A reboot loses it, and running VMs are lost if it fills up.`);
  }
  const secrets = await SecretSources.open(
    options.secrets ?? join(options.configDir ?? dataDir, SECRETS_FILE),
    { mustExist: options.secrets !== undefined },
  );
  const journal = new Journal(join(dataDir, 'journal.sqlite'));
  let bus: Bus | undefined;
  const close = async (): Promise<void> => {
    await bus?.close();
    await stopBulkThreads();
    journal.close();
  };
  const interrupt = (): void => void bus?.close();
  // Every actor listens to it.
  setMaxListeners(0, signal);
  signal.addEventListener('abort', interrupt);
  try {
    const { drivers, reason } = await chooseDrivers(options.driver ?? 'auto', { folder, cpu: options.cpu });
    const { driver, accelerator } = drivers[0].platform;
    const location = resolve(options.store ?? join(dataDir, 'store'));
    const store = await DirectoryStore.open(location, { mustExist: journal.hasUsedStore(location) });
    journal.addStore(location);
    const onTrouble = (message: string): void => {
      log.warn(message);
    };
    bus = await Bus.connect({ url: options.url, name: `torpor ${journal.hostId}`, onTrouble, signal });
    const services = {
      hostId: journal.hostId,
      bus,
      log,
      machines: new Machines(folder, drivers, journal, log),
      networks: await Networks.open(bus, log),
      secrets,
      snapshots: await Snapshots.open(join(dataDir, 'cache'), store, journal, log),
      step: options.onStep ?? (() => undefined),
      stopping: signal,
    };
    const defaultVersion = await prepare(services, options);
    signal.throwIfAborted();
    signal.removeEventListener('abort', interrupt);
    const buildEnded = await serveBuilds({ ...services, defaultVersion }, join(dataDir, 'builds'));
    const { drained } = await serve({ ...services, defaultVersion }, reason);
    return {
      id: journal.hostId,
      driver,
      reason,
      accelerator,
      stopped: drained.finally(buildEnded).finally(close),
    };
  } catch (error) {
    await close();
    throw error;
  }
}

/** Returns the version of this host's default template. */
async function prepare(
  services: Omit<Services, 'defaultVersion'>,
  { maxMemoryMib = DEFAULT_MAX_MEMORY_MIB, progress }: HostOptions,
): Promise<number> {
  const { bus, hostId, log, machines, networks } = services;
  if (networks.obstacle !== undefined) log.warn(`VMs on this host get no network: ${networks.obstacle}.`);
  await ensureStreams(bus);
  await machines.sweep(async (name, token) => {
    const record = (await vmTable(bus).get(name))?.value;
    return record?.owner === hostId && isAwake(record.vm) && record.vm?.generation?.token === token;
  });
  return ensureDefaultTemplate(services, { maxMemoryMib, progress });
}

async function serve(services: Services, reason: string): Promise<{ drained: Promise<Map<string, Ending>> }> {
  const { bus, hostId, log, stopping } = services;
  const dispatcher = new Dispatcher(services);
  serveStatus(bus);
  await sweep(services, dispatcher);
  bus.on('reconnect', () => {
    log.info('The bus is back.');
    ensureStreams(bus)
      .then(() => sweep(services, dispatcher))
      .catch((error: unknown) => {
        if (!stopping.aborted) log.error({ err: error }, 'The lanes could not be checked after the outage.');
      });
  });

  const run = (name: ConsumerName, handle: (message: Message) => Promise<boolean | number>): Promise<void> =>
    consume(bus, name, {
      handle,
      signal: stopping,
      onError: (message) => {
        log.error(message);
      },
    });
  const consuming = Promise.all([
    run('intake', (message) => takeCommand(services, message).then(() => true)),
    run('controlArrivals', (arrival) => onArrival(bus, dispatcher, 'control', arrival)),
    run('inboxArrivals', (arrival) => onArrival(bus, dispatcher, 'inbox', arrival)),
    run('alarms', (alarm) => onAlarm(bus, dispatcher, alarm)),
  ]);

  const { driver, accelerator, version } = services.machines.driver.platform;
  const draft = {
    kind: 'host.joined',
    data: { host: hostId, driver, accelerator, version, reason },
  } as const;
  await publishEvent(
    bus,
    toCloudEvent(draft, {
      id: randomUUID(),
      source: `/torpor/hosts/${hostId}`,
      subject: hostId,
      time: new Date(),
    }),
  );

  // Asked for at the abort itself, while every actor is still there to be listed.
  const endings = new Promise<Map<string, Ending>>((settle) => {
    const drain = (): void => {
      bus.stopWaiting();
      settle(dispatcher.drained());
    };
    if (stopping.aborted) drain();
    else stopping.addEventListener('abort', drain);
  });
  return { drained: consuming.then(() => endings) };
}
