// Checks the servers' versions and settings, on which Torpor's guarantees of durability depend.
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { decodeJson } from '../../../schemas/parsing/parse.js';
import type { Connection } from './connection.js';
import { CLUSTER_REPLICAS, STREAM_NAMES } from '../streams/definitions.js';

/** Only the system account may read a server's settings. deploy/nats/roles.conf exports them to hosts on this subject. */
const SETTINGS_SUBJECT = 'torpor.bus.settings';
const SETTINGS_WAIT_MS = 1000;

const Settings = z.object({
  data: z.object({
    server_name: z.string(),
    version: z.string(),
    jetstream: z.object({ config: z.object({ sync_always: z.boolean().default(false) }) }),
  }),
});

interface Server {
  name: string;
  version: string;
  /** Whether it syncs each write to disk. Undefined if its settings cannot be read. */
  syncsAlways?: boolean;
}

/** Older servers cannot sync each write, or can lose a stream or accept two writes of one record. */
export const OLDEST_SERVER = '2.10.27';

/** Because of a race at its start, an older server sometimes sends no Raft messages until it is restarted. */
const OLDEST_RELIABLE_CLUSTER_SERVER = '2.11.0';

export function isSupportedServer(version: string): boolean {
  return isAtLeast(version, OLDEST_SERVER);
}

function isAtLeast(version: string, oldest: string): boolean {
  return version.localeCompare(oldest, 'en', { numeric: true }) >= 0;
}

/** Throws `unsupported` if the server that we are connected to is too old, or its `max_payload` is too small. */
export function requireServer(bus: Connection): void {
  const { server_name: name = '', version = '0', max_payload: maxPayload = 0 } = bus.nc.info ?? {};
  requireServerVersion({ name, version }, bus.isCluster);
  if (maxPayload >= LIMITS.messageBytes) return;
  const message = `The bus takes messages of ${maxPayload} bytes. Set its max_payload to 1MB or more.`;
  throw new TorporError('unsupported', message);
}

/**
 * Returns a warning for each way in which the bus can lose what it has acknowledged, or stop with one server's loss.
 * Throws `unsupported` if any server is too old. Streams that do not exist yet are skipped.
 */
export async function inspectBus(bus: Connection): Promise<string[]> {
  const servers = await findServers(bus);
  for (const server of servers) requireServerVersion(server, bus.isCluster);
  const warnings = servers.flatMap((server) => syncWarnings(server, bus.isCluster));
  if (!bus.isCluster) return warnings;
  return [...warnings, ...servers.flatMap(raftWarnings), ...(await replicaWarnings(bus))];
}

function raftWarnings(server: Server): string[] {
  if (isAtLeast(server.version, OLDEST_RELIABLE_CLUSTER_SERVER)) return [];
  return [
    `${titleOf(server, true)} sometimes starts without taking part in its cluster, though it reports good health. The loss of another server then stops the bus. Upgrade it to ${OLDEST_RELIABLE_CLUSTER_SERVER} or later.`,
  ];
}

/** A server's default is to sync every two minutes, so a setting that cannot be seen gets a warning too. */
function syncWarnings(server: Server, isCluster: boolean): string[] {
  const title = titleOf(server, isCluster);
  const remedy = 'Set "sync_interval: always" in its jetstream block';
  const unknown = `${title} does not show whether it syncs each message. By default it does not, and a power cut can lose acknowledged ones. ${remedy}, and lend hosts ${SETTINGS_SUBJECT} as deploy/nats/roles.conf does.`;
  if (server.syncsAlways === undefined) return [unknown];
  if (server.syncsAlways) return [];
  return [`${title} acknowledges messages before it syncs them, so a power cut can lose them. ${remedy}.`];
}

function requireServerVersion(server: Server, isCluster: boolean): void {
  if (isSupportedServer(server.version)) return;
  throw new TorporError(
    'unsupported',
    `The bus runs ${titleOf(server, isCluster)}, which can lose acknowledged messages. Upgrade it to ${OLDEST_SERVER} or later, and set "sync_interval: always". The new server reads the same data folder.`,
  );
}

function titleOf({ name, version }: Server, isCluster: boolean): string {
  return `nats-server ${version}${isCluster ? ` (${name})` : ''}`;
}

/** The servers that report their settings, and in any case the one that we are connected to. */
async function findServers(bus: Connection): Promise<Server[]> {
  const { server_name: name = '', version = '0' } = bus.nc.info ?? {};
  const servers = new Map<string, Server>([[name, { name, version }]]);
  try {
    const answers = await bus.nc.requestMany(SETTINGS_SUBJECT, '', { maxWait: SETTINGS_WAIT_MS });
    for await (const { data } of answers) {
      const settings = Settings.safeParse(decodeJson(data, 'settings')).data?.data;
      if (!settings) continue;
      const { server_name: name, version, jetstream } = settings;
      servers.set(name, { name, version, syncsAlways: jetstream.config.sync_always });
    }
  } catch {
    // Most buses do not export the subject, and their settings stay unknown.
  }
  return [...servers.values()].sort((a, b) => a.name.localeCompare(b.name));
}

async function replicaWarnings(bus: Connection): Promise<string[]> {
  const thin = await bus.call(async () => {
    const names: string[] = [];
    for await (const { config } of bus.jsm.streams.list())
      if (config.num_replicas < CLUSTER_REPLICAS) names.push(config.name);
    return names.filter((name) => STREAM_NAMES.includes(name)).sort();
  });
  if (thin.length === 0) return [];
  return [
    `These streams have fewer than ${CLUSTER_REPLICAS} replicas, so the loss of one server can stop or lose them: ${thin.join(', ')}. Raise each with "nats stream edit NAME --replicas ${CLUSTER_REPLICAS}".`,
  ];
}
