// Whether the bus can keep the promises that rest on it.
import { z } from 'zod';
import { TorporError } from '../../schemas/errors.js';
import { decodeJson } from '../../schemas/parse.js';
import type { Bus } from './bus.js';
import { CLUSTER_REPLICAS, STREAM_NAMES } from './streams.js';

/** Only the system account may read a server's settings. deploy/nats/roles.conf lends us that on this subject. */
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
  /** Undefined if it cannot be known. */
  syncsAlways?: boolean;
}

/**
 * Gives a warning for each way in which the bus can lose what it has acknowledged. Throws `unsupported` for a
 * cluster on which two hosts could own one VM. Streams that do not exist yet are passed over.
 */
export async function inspectBus(bus: Bus): Promise<string[]> {
  const warnings = (await findServers(bus)).flatMap((server) => judgeServer(server, bus.isCluster));
  return bus.isCluster ? [...warnings, ...(await judgeReplicas(bus))] : warnings;
}

export function judgeServer({ name, version, syncsAlways }: Server, isCluster: boolean): string[] {
  const isBefore = (other: string): boolean => version.localeCompare(other, 'en', { numeric: true }) < 0;
  const server = `nats-server ${version}${isCluster ? ` (${name})` : ''}`;
  if (isCluster && isBefore('2.9.21')) {
    throw new TorporError(
      'unsupported',
      `A cluster of ${server} can accept two writes of one record, so two hosts could own a VM. Upgrade it to 2.10.23 or later.`,
    );
  }
  const warnings: string[] = [];
  if (isBefore('2.10')) {
    warnings.push(
      `${server} syncs once a minute, so a power cut can lose acknowledged messages. Upgrade it to 2.10.23 or later, and set "sync_interval: always".`,
    );
  } else if (syncsAlways === false) {
    warnings.push(
      `${server} acknowledges messages before it syncs them, so a power cut can lose them. Set "sync_interval: always" in its jetstream block.`,
    );
  }
  if (isCluster && isBefore('2.10.23'))
    warnings.push(
      `A cluster of ${server} can lose a stream when servers crash. Upgrade it to 2.10.23 or later.`,
    );
  return warnings;
}

/** Those that tell their settings, and in any case the one that we are connected to. */
async function findServers(bus: Bus): Promise<Server[]> {
  const { server_name: name = '', version = '0' } = bus.nc.info ?? {};
  const servers = new Map<string, Server>([[name, { name, version }]]);
  try {
    const answers = await bus.nc.requestMany(SETTINGS_SUBJECT, '', { maxWait: SETTINGS_WAIT_MS });
    for await (const { data } of answers) {
      const told = Settings.safeParse(decodeJson(data, 'settings')).data?.data;
      if (!told) continue;
      const syncsAlways = told.jetstream.config.sync_always;
      servers.set(told.server_name, { name: told.server_name, version: told.version, syncsAlways });
    }
  } catch {
    // Most buses do not lend the subject, and their settings stay unknown.
  }
  return [...servers.values()].sort((a, b) => a.name.localeCompare(b.name));
}

async function judgeReplicas(bus: Bus): Promise<string[]> {
  const thin = await bus.call(async () => {
    const names: string[] = [];
    for await (const { config } of bus.jsm.streams.list())
      if (STREAM_NAMES.includes(config.name) && config.num_replicas < CLUSTER_REPLICAS)
        names.push(config.name);
    return names.sort();
  });
  if (thin.length === 0) return [];
  return [
    `These streams have fewer than ${CLUSTER_REPLICAS} replicas, so the loss of one server can stop or lose them: ${thin.join(', ')}. Raise each with "nats stream edit NAME --replicas ${CLUSTER_REPLICAS}".`,
  ];
}
