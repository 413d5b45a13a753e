// Brings existing streams from the definitions of an earlier version to those of definitions.ts.
import type { StreamConfig, StreamInfo } from '@nats-io/jetstream';
import type { Bus } from '../../bus.js';
import { isJetStreamError } from '../../connection/errors.js';
import { streamsOf } from '../../storage/stream.js';
import { createStreams, existingStreams, noRoomFor, STREAM_DEFAULTS } from '../create-streams.js';
import { CONFIGS, STREAM_NAMES } from '../definitions.js';

type Definition = Partial<StreamConfig>;
type Definitions = Record<string, Definition>;

/** Each limit, and the value that means none. */
const NO_LIMIT = { max_bytes: -1, max_msgs: -1, max_msgs_per_subject: -1, max_msg_size: -1, max_age: 0 };
type Limit = keyof typeof NO_LIMIT;

/** What a setting goes back to when a definition no longer has it. */
const UNSET: Definition = { ...STREAM_DEFAULTS, ...NO_LIMIT, discard_new_per_subject: false };

/**
 * Changes only the settings that differ between the two definitions, and keeps a limit that an operator has raised.
 * Missing streams are created, by default with as many replicas as the others have.
 */
export async function reshapeStreams(bus: Bus, earlier: Definitions, replicas?: number): Promise<void> {
  const existing = await existingStreams(bus);
  const present = CONFIGS.filter(([name]) => existing.has(name));
  // Two streams cannot share a subject, so each gives up its old subjects before any takes new ones.
  for (const [name, { subjects = [] }] of present) {
    await update(bus, name, ({ config }) => {
      const kept = config.subjects.filter((subject) => subjects.includes(subject));
      // A stream must have a subject, so its own name stands in: nothing is published there.
      return { subjects: kept.length > 0 ? kept : [name] };
    });
  }
  for (const [name, wanted] of present) {
    const before = earlier[name] ?? wanted;
    await update(bus, name, (info) => ({ ...changesOf(info, before, wanted), subjects: wanted.subjects }));
  }
  const { config } = await streamsOf(bus).fleet.info();
  const missing = STREAM_NAMES.filter((name) => !existing.has(name));
  await createStreams(bus, missing, replicas ?? config.num_replicas);
}

/** Raises a stream's limit in bytes if `bytes` more would not fit. The raise is kept, like an operator's. */
export function raiseByteLimit(bus: Bus, name: string, bytes: number): Promise<void> {
  return update(bus, name, ({ config, state }) =>
    state.bytes + bytes > limitOrInfinity(config.max_bytes) ? { max_bytes: state.bytes + bytes } : {},
  );
}

function changesOf({ config, state }: StreamInfo, earlier: Definition, wanted: Definition): Definition {
  const before = { ...UNSET, ...earlier };
  const after = { ...UNSET, ...wanted };
  const changes: Definition = Object.fromEntries(
    Object.entries(after).filter(([key, value]) => value !== before[key as keyof Definition]),
  );
  // The server would drop what a stream holds beyond a lower limit.
  const held: Partial<Record<Limit, number>> = { max_bytes: state.bytes, max_msgs: state.messages };
  for (const limit of Object.keys(NO_LIMIT) as Limit[]) {
    if (!(limit in changes)) continue;
    const actual = limitOrInfinity(config[limit]);
    const next = limitOrInfinity(after[limit]);
    const wasRaised = actual > limitOrInfinity(before[limit]);
    if (actual > next && (wasRaised || (held[limit] ?? 0) > next)) changes[limit] = config[limit];
  }
  return changes;
}

function limitOrInfinity(limit = 0): number {
  return limit > 0 ? limit : Infinity;
}

function update(bus: Bus, name: string, change: (info: StreamInfo) => Definition): Promise<void> {
  return bus.call(async () => {
    const info = await bus.jsm.streams.info(name);
    const changed = { ...info.config, ...change(info) };
    if (JSON.stringify(changed) === JSON.stringify(info.config)) return;
    await bus.jsm.streams.update(name, changed).catch((error: unknown) => {
      throw isJetStreamError(error, 'noStorage', 'noResources') ? noRoomFor(name, error) : error;
    });
  });
}
