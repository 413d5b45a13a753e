// Makes sure that no host is running before a migration changes the streams. No other machine's clock is read.
import { setTimeout } from 'node:timers/promises';
import { TorporError } from '../../../../schemas/errors.js';
import type { HostRecord } from '../../../../schemas/records/hosts.js';
import type { Bus } from '../../bus.js';
import type { Revised } from '../../stored.js';

/** A host counts as gone after this many leases of silence, as it does for other hosts. */
const SILENT_LEASES = 1.25;
const POLL_MS = 250;

interface WatchOptions {
  /** A host that is known not to serve. */
  ownHost?: string | undefined;
  progress: (text: string) => void;
  signal?: AbortSignal | undefined;
}

/**
 * Throws `conflict` as soon as a host renews its lease, and returns once every lease has run out. The function that it
 * returns throws if a host has joined or renewed since.
 */
export async function requireNoLiveHost(
  bus: Pick<Bus, 'hosts'>,
  { ownHost, progress, signal }: WatchOptions,
): Promise<() => Promise<void>> {
  const leaseholders = async (): Promise<Revised<HostRecord>[]> => {
    const found = [];
    for await (const entry of bus.hosts.entries()) {
      const { id, state } = entry.value;
      if (id !== ownHost && state !== 'stopped' && state !== 'lost') found.push(entry);
    }
    return found;
  };
  const first = await leaseholders();
  const seen = first.map(({ revision }) => revision);
  const requireSilence = async (): Promise<void> => {
    const live = (await leaseholders()).find(({ revision }) => !seen.includes(revision));
    if (!live) return;
    throw new TorporError(
      'conflict',
      `The host ${live.value.id} on ${live.value.hostname} is running, so the bus cannot be migrated. Stop every host, also drained ones, and try again. Messages wait on the bus meanwhile.`,
    );
  };
  const waitMs = Math.max(0, ...first.map(({ value }) => value.leaseMs * SILENT_LEASES));
  if (waitMs > 0)
    progress(`Waiting up to ${Math.ceil(waitMs / 1000)} s to see whether a host still renews its lease`);
  for (const deadline = performance.now() + waitMs; performance.now() < deadline;) {
    await setTimeout(POLL_MS, undefined, { signal });
    await requireSilence();
  }
  return requireSilence;
}
