// Creates the streams that definitions.ts defines.
import { setTimeout } from 'node:timers/promises';
import { DiscardPolicy, RetentionPolicy, StorageType, type StreamConfig } from '@nats-io/jetstream';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Connection } from '../connection/connection.js';
import { isJetStreamError } from '../connection/errors.js';
import { CLUSTER_REPLICAS, CONFIGS } from './definitions.js';

const Replicas = z.int().min(1).max(5).optional();
/** A cluster has a leader as soon as most of its servers are up, and the others may be a moment behind. */
const PEERS_WAIT_MS = 30_000;
const RETRY_MS = 500;

/** What a stream has unless its definition says otherwise. */
export const STREAM_DEFAULTS = {
  storage: StorageType.File,
  retention: RetentionPolicy.Limits,
  discard: DiscardPolicy.New,
};

export async function existingStreams(bus: Connection): Promise<Set<string>> {
  const existing = new Set<string>();
  await bus.call(async () => {
    for await (const name of bus.jsm.streams.names()) existing.add(name);
  });
  return existing;
}

/** Creates the named streams. The default for `replicas` is 3 on a cluster, and else 1. */
export async function createStreams(bus: Connection, names: string[], replicas?: number): Promise<void> {
  const num_replicas = parse(Replicas, replicas, 'replicas') ?? (bus.isCluster ? CLUSTER_REPLICAS : 1);
  for (const [name, config] of CONFIGS.filter(([name]) => names.includes(name)))
    await addStream(bus, { name, ...STREAM_DEFAULTS, num_replicas, ...config });
}

export function noRoomFor(stream: string, cause: Error): TorporError {
  const reservedMib = CONFIGS.reduce((sum, [, { max_bytes = 0 }]) => sum + Math.max(max_bytes, 0) / MIB, 0);
  const remedy = `Its streams reserve ${Math.ceil(reservedMib / 1024)} GiB: free some space, or raise max_file_store.`;
  return new TorporError('disk_full', `The bus has no room for the stream ${stream}. ${remedy}`, { cause });
}

type NewStream = Partial<StreamConfig> & Pick<StreamConfig, 'name' | 'num_replicas'>;

async function addStream(bus: Connection, config: NewStream): Promise<void> {
  for (const deadline = performance.now() + PEERS_WAIT_MS; ;) {
    const refusal = await bus.call(() => bus.jsm.streams.add(config).then(() => undefined, asRefusal));
    if (!refusal) return;
    if (refusal.message.includes('insufficient storage')) throw noRoomFor(config.name, refusal);
    const isTransient = bus.isCluster && isJetStreamError(refusal, 'noPeers', 'noResources');
    if (!isTransient || performance.now() > deadline) {
      const message = `The bus cannot keep ${config.num_replicas} replicas of ${config.name} (${refusal.message}). Start that many servers in a cluster, or lower --replicas.`;
      throw new TorporError('unsupported', message, { cause: refusal });
    }
    await setTimeout(RETRY_MS);
  }
}

/** Returns the error if the bus lacks room or servers, so that `bus.call` does not retry it. */
function asRefusal(error: unknown): Error | undefined {
  if (isJetStreamError(error, 'noStorage', 'noResources', 'noPeers', 'notClustered')) return error;
  // Another host has created the stream first, with other settings.
  if (isJetStreamError(error, 'streamNameInUse')) return undefined;
  throw error;
}
