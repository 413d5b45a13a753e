// Brings a bus to the version of this release.
import { randomUUID } from 'node:crypto';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import type { Bus, BusOptions } from '../../bus.js';
import { createStreams, existingStreams } from '../create-streams.js';
import { requireServer } from '../../connection/inspect.js';
import { ensureStreams } from '../set-up.js';
import { STREAM } from '../definitions.js';
import { BUS_VERSION, mismatchOf, type StoredVersion } from '../version.js';
import { budgetsAndOrder } from './0002-budgets-and-order.js';
import { requireNoLiveHost } from './live-hosts.js';
import { MigrationLock } from './lock.js';
import { shutOutVersion1 } from './version-1-hosts.js';

/**
 * Takes a bus from the version before to `version`. No host serves while it runs, but clients may publish. It runs
 * again from its start after a crash, so each step must be safe to repeat.
 */
interface Migration {
  version: number;
  /** What the migration changes, for the operator. */
  summary: string;
  run(bus: Bus, replicas: number | undefined): Promise<void>;
}

const MIGRATIONS: Migration[] = [budgetsAndOrder];

type Connect = (options: Pick<BusOptions, 'mayCall' | 'signal'>) => Promise<Bus>;

interface MigrateOptions {
  /** The number of replicas for any stream that the migration creates. */
  replicas?: number | undefined;
  /** The host that migrates. No earlier worker of it can be running, so neither its lease nor its lock is waited for. */
  ownHost?: string;
  dryRun?: boolean | undefined;
  progress: (text: string) => void;
  signal?: AbortSignal;
}

export interface MigrationReport {
  /** Null if no host had set the bus up. */
  from: number | null;
  to: number;
  /** The migrations that ran, or that would run. */
  migrations: Pick<Migration, 'version' | 'summary'>[];
}

/** Migrates the bus, or sets an empty one up. Throws `conflict` while a host serves, and `incompatible` if it is ahead. */
export async function migrate(connect: Connect, options: MigrateOptions): Promise<MigrationReport> {
  const { replicas, ownHost, dryRun, progress, signal } = options;
  const id = ownHost ?? randomUUID();
  return withBus(connect({ signal }), signal, async (bus) => {
    requireServer(bus);
    for (;;) {
      const onWait = (): void => progress('Waiting for the migration that another process began');
      const stored = await MigrationLock.untilFree(bus, id, onWait, signal);
      const from = stored?.value.version ?? null;
      const due = MIGRATIONS.filter(({ version }) => version > (from ?? BUS_VERSION));
      const migrations = due.map(({ version, summary }) => ({ version, summary }));
      const report = { from, to: BUS_VERSION, migrations };
      if (stored && due.length > 0) {
        if (await tryMigrations(bus, { connect, id, stored, due }, options)) return report;
        continue;
      }
      const mismatch = stored && mismatchOf(stored.value);
      if (mismatch) throw mismatch;
      if (!dryRun) await ensureStreams(bus, { replicas });
      return report;
    }
  });
}

interface Attempt {
  connect: Connect;
  id: string;
  stored: StoredVersion;
  due: Migration[];
}

/** Runs the due migrations under the lock. Returns false if another process got the lock, and has taken over. */
async function tryMigrations(
  bus: Bus,
  { connect, id, stored, due }: Attempt,
  { replicas, ownHost, dryRun, progress, signal }: MigrateOptions,
): Promise<boolean> {
  // The leases and the lock are in these streams, and a host of version 1 may have died before it created them.
  const existing = await existingStreams(bus);
  const missing = [STREAM.hosts, STREAM.fleet].filter((name) => !existing.has(name));
  if (dryRun && missing.length > 0) return true;
  await createStreams(bus, missing, replicas);
  const requireSilence = await requireNoLiveHost(bus, { ownHost, progress, signal });
  if (dryRun) return true;
  const lock = await MigrationLock.take(bus, id, stored);
  if (!lock) return false;
  try {
    // A host reads the lock after it has joined. So a host that joins now either sees the lock, or is seen here.
    await requireSilence().catch(async (error: unknown) => {
      if (hasCode(error, 'conflict') && !stored.value.migrator) await lock.release(stored.value.version);
      throw error;
    });
    const mayCall = (): boolean => {
      if (lock.isLost) throw new TorporError('conflict', 'Another process has taken the migration over.');
      return lock.isHeld;
    };
    // The steps use a second connection, which makes calls only while the lock is held.
    return await withBus(connect({ signal, mayCall }), signal, async (fenced) => {
      if (stored.value.version === 1) await shutOutVersion1(fenced);
      for (const migration of due) {
        progress(`Migrating the bus to version ${migration.version}`);
        await migration.run(fenced, replicas);
        if (migration.version < BUS_VERSION) await lock.renew(migration.version);
      }
      return lock.release(BUS_VERSION);
    });
  } catch (error) {
    if (lock.isLost) return false;
    throw error;
  } finally {
    lock.abandon();
  }
}

/** The signal closes the connection, which ends whatever `use` waits for. */
async function withBus<T>(
  connecting: Promise<Bus>,
  signal: AbortSignal | undefined,
  use: (bus: Bus) => Promise<T>,
): Promise<T> {
  const bus = await connecting;
  const close = (): void => void bus.close();
  signal?.addEventListener('abort', close);
  try {
    signal?.throwIfAborted();
    return await use(bus);
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener('abort', close);
    await bus.close();
  }
}
