// Lets one process at a time migrate. The lock is in the version's own record, so hosts see it and wait.
import { setTimeout } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Bus } from '../../bus.js';
import { readVersion, type StoredVersion, type VersionRecord, versionRecord } from '../version.js';

const RENEWAL_MS = 1000;
/** The holder stops calling the bus this long after it sent its last successful renewal. */
const HOLD_MS = 5000;
/** Another process takes over after this much silence. The difference lets the holder's last call land. */
const TAKEOVER_MS = 10_000;
const POLL_MS = 250;

export class MigrationLock {
  /** Whether another process has taken the lock over. */
  isLost = false;
  readonly #oneAtATime = pLimit(1);
  #sentAtMs = -Infinity;
  #timer: NodeJS.Timeout | undefined;

  private constructor(
    private readonly bus: Bus,
    private readonly id: string,
    private stored: StoredVersion,
  ) {}

  /** Returns undefined if the record has changed since it was read as `stored`. */
  static async take(bus: Bus, id: string, stored: StoredVersion): Promise<MigrationLock | undefined> {
    const lock = new MigrationLock(bus, id, stored);
    if (!(await lock.renew())) return undefined;
    // A failure needs no handling: if renewals keep failing, `isHeld` turns false and the migration's calls stop.
    lock.#timer = setInterval(() => void lock.renew().catch(() => undefined), RENEWAL_MS);
    return lock;
  }

  /** Waits until no other live process holds the lock, and returns the record as it is then. */
  static async untilFree(
    bus: Bus,
    id: string,
    onWait: () => void,
    signal: AbortSignal | undefined,
  ): Promise<StoredVersion | undefined> {
    for (let revision: number | undefined, seenAtMs = 0; ;) {
      const stored = await readVersion(bus);
      if (!stored?.value.migrator || stored.value.migrator.id === id) return stored;
      if (revision === undefined) onWait();
      if (revision !== stored.revision) seenAtMs = performance.now();
      revision = stored.revision;
      if (performance.now() - seenAtMs > TAKEOVER_MS) return stored;
      await setTimeout(POLL_MS, undefined, { signal });
    }
  }

  get isHeld(): boolean {
    return !this.isLost && performance.now() < this.#sentAtMs + HOLD_MS;
  }

  /** With `version`, also records that the bus has reached it. False if the lock is lost. */
  renew(version?: number): Promise<boolean> {
    return this.#write((record) => ({
      ...record,
      version: version ?? record.version,
      migrator: { id: this.id, beat: (record.migrator?.beat ?? 0) + 1 },
    }));
  }

  /** Frees the lock, which lets hosts of `version` serve. False if the lock is lost. */
  release(version: number): Promise<boolean> {
    this.abandon();
    return this.#write((record) => ({ ...record, version, migrator: undefined }));
  }

  /** Leaves the lock to run out. Hosts go on waiting, as the bus may be between two versions. */
  abandon(): void {
    clearInterval(this.#timer);
  }

  #write(change: (record: VersionRecord) => VersionRecord): Promise<boolean> {
    return this.#oneAtATime(async () => {
      const value = change(this.stored.value);
      const sentAtMs = performance.now();
      const revision = await versionRecord(this.bus).put(value, this.stored.revision);
      if (revision === undefined) this.isLost = true;
      else {
        this.stored = { value, revision };
        this.#sentAtMs = sentAtMs;
      }
      return !this.isLost;
    });
  }
}
