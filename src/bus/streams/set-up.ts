// What a host does to a bus before it serves, and again after each outage.
import { setTimeout } from 'node:timers/promises';
import type { Connection } from '../connection/connection.js';
import { createStreams, existingStreams } from './create-streams.js';
import { requireServer } from '../connection/inspect.js';
import { STREAM, STREAM_NAMES } from './definitions.js';
import { BUS_VERSION, mismatchOf, readVersion, versionRecord } from './version.js';

const POLL_MS = 500;

interface SetUpOptions {
  /** The number of replicas of each new stream. The default is 3 on a cluster, and else 1. */
  replicas?: number | undefined;
  /** If given, a bus at another version is waited for, and `onWait` is called whenever the reason changes. */
  onWait?: (message: string) => void;
  signal?: AbortSignal;
}

/**
 * Sets an empty bus up at the current version, and creates the streams that a current bus lacks. A stream that
 * exists is left as it is: only a migration changes one.
 */
export async function ensureStreams(
  bus: Connection,
  { replicas, onWait, signal }: SetUpOptions = {},
): Promise<void> {
  requireServer(bus);
  for (let reported: string | undefined; ;) {
    const stored = await readVersion(bus);
    if (!stored) {
      // The version is stored first, so that a bus which a crash left half set up is not mistaken for version 1.
      await createStreams(bus, [STREAM.fleet], replicas);
      await versionRecord(bus).put({ format: 1, version: BUS_VERSION }, 0);
      continue;
    }
    const mismatch = mismatchOf(stored.value);
    if (!mismatch) break;
    if (!onWait) throw mismatch;
    if (reported !== mismatch.message) onWait(`${mismatch.message} This host waits.`);
    reported = mismatch.message;
    await setTimeout(POLL_MS, undefined, { signal });
  }
  const existing = await existingStreams(bus);
  const missing = STREAM_NAMES.filter((name) => !existing.has(name));
  await createStreams(bus, missing, replicas);
}
