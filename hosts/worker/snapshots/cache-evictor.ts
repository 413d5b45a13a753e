// Keeps the snapshot cache to its size. A VM that this host has released is in the store, so its cached snapshot and
// template are "spare": they only save a download. Only spare copies are ever evicted, which here means deleted.
// A holder is whatever needs a cached snapshot: a VM, the default template, or the latest build.
import { Mutex } from 'async-mutex';
import type { Logger } from 'pino';
import { MIB } from '../../../schemas/limits.js';
import type { HostDatabase } from '../database/host-database.js';
import type { SnapshotCache } from '../../snapshots/cache/cache.js';

/** The disk is checked this often, because other programs fill it too. */
const CHECK_MS = 1000;
/** Space kept free for running VMs, their next snapshots and a bus on the same disk. With less free, every spare copy goes. */
const RESERVE_BYTES = 256 * MIB;

interface CacheEvictorDeps {
  cache: Pick<SnapshotCache, 'sizesOf' | 'freeBytes'>;
  database: HostDatabase;
  log: Logger;
  limitBytes: number;
  /** Releases all of the holder's snapshots, and resolves once their files are gone. */
  drop: (holder: string) => Promise<void>;
}

export class CacheEvictor {
  readonly #becomingSpare = new Set<string>();
  /** The holders marked as in use. The database may still list one as spare, if a full disk made a write fail. */
  readonly #inUse = new Set<string>();
  readonly #lock = new Mutex();
  #timer: NodeJS.Timeout | undefined;
  #isFailing = false;

  constructor(private readonly deps: CacheEvictorDeps) {}

  /** Starts evicting. Call it once each VM that this host owns has been marked as in use. */
  start(): void {
    this.#timer ??= setTimeout(() => {
      void this.#runLockedAndLog(() => this.#trim()).then(() => this.#timer?.refresh());
    }, CHECK_MS).unref();
  }

  markSpare(holder: string): Promise<unknown> {
    const { cache, database } = this.deps;
    this.#becomingSpare.add(holder);
    return this.#runLockedAndLog(async () => {
      for (const digest of database.unmeasured(holder))
        database.setSizes(digest, await cache.sizesOf(digest));
      if (this.#becomingSpare.delete(holder)) {
        this.#inUse.delete(holder);
        database.markSpare(holder);
      }
      await this.#trim();
    });
  }

  /** Protects the holder's copies again: once its VM runs here, they may be the only ones. */
  markInUse(holder: string): void {
    this.#becomingSpare.delete(holder);
    this.#inUse.add(holder);
    try {
      this.deps.database.markInUse(holder);
    } catch (error) {
      this.deps.log.warn({ err: error, vm: holder }, 'The journal cannot be written.');
    }
  }

  /** Drops every spare copy, after some work has found the disk full. Returns whether there was any. */
  async dropAll(): Promise<boolean> {
    return (await this.#runLockedAndLog(() => this.#dropWhile(() => true))) ?? false;
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    await this.#lock.runExclusive(() => undefined);
  }

  /** Beyond the reserve, spare copies take no more of the disk than they leave free. */
  async #trim(): Promise<void> {
    const { cache, database, limitBytes } = this.deps;
    await this.#dropWhile(() => database.cachedBytes > limitBytes);
    const freeBeyondReserve = Math.max(0, (await cache.freeBytes()) - RESERVE_BYTES);
    // `cachedBytes` includes the spare copies and needs no query, so it is checked first.
    if (database.cachedBytes <= freeBeyondReserve) return;
    const spareBytes = database.spareBytes();
    // Each byte that is dropped also frees a byte, so dropping half of the difference is enough.
    const excessBytes = freeBeyondReserve === 0 ? spareBytes : (spareBytes - freeBeyondReserve) / 2;
    const targetBytes = database.cachedBytes - excessBytes;
    await this.#dropWhile(() => database.cachedBytes > targetBytes);
  }

  /** Drops the copies that have been spare for longest first. Drops nothing before `start` or after `close`. */
  async #dropWhile(isTooMuch: () => boolean): Promise<boolean> {
    const { database, drop } = this.deps;
    let hasDropped = false;
    for (let oldest; this.#timer && isTooMuch() && (oldest = database.takeOldestSpare());) {
      if (this.#inUse.has(oldest)) continue;
      await drop(oldest);
      hasDropped = true;
    }
    return hasDropped;
  }

  /** Runs one piece of work at a time. A failure only wastes space, so it is logged, once until work succeeds again. */
  async #runLockedAndLog<T>(work: () => Promise<T>): Promise<T | undefined> {
    try {
      const result = await this.#lock.runExclusive(work);
      this.#isFailing = false;
      return result;
    } catch (error) {
      if (!this.#isFailing) this.deps.log.warn({ err: error }, 'The cache could not be kept to its size.');
      this.#isFailing = true;
      return undefined;
    }
  }
}
