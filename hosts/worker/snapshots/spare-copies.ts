// A VM that a host has let go is in the store, so its snapshot and template in the host's cache are spare: they only
// save a download. This decides how many of those stay. It never touches a copy that a VM of this host holds.
import type { Logger } from 'pino';
import { MIB } from '../../../schemas/limits.js';
import type { Journal } from '../database/host-database.js';
import type { SnapshotCache } from '../../snapshots/cache/cache.js';

/** Other programs fill the disk too. */
const CHECK_MS = 1000;
/** Space kept free for running VMs, their next snapshots and a bus on the same disk. With less free, every spare copy goes. */
const RESERVE_BYTES = 256 * MIB;

interface SpareCopiesOptions {
  cache: SnapshotCache;
  journal: Journal;
  log: Logger;
  limitBytes: number;
  /** Lets go of all that the holder has. Settles once the files are gone. */
  drop: (holder: string) => Promise<void>;
}

export class SpareCopies {
  readonly #toRest = new Set<string>();
  /** The journal may still call one of these resting, if a full disk kept it from being told. */
  readonly #inUse = new Set<string>();
  #work: Promise<unknown> = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #isFailing = false;

  constructor(private readonly options: SpareCopiesOptions) {}

  /** Call once each VM that this host owns has been roused. No copy is dropped before. */
  start(): void {
    this.#timer ??= setTimeout(() => {
      void this.#inTurn(() => this.#trim()).then(() => this.#timer?.refresh());
    }, CHECK_MS).unref();
  }

  /** The holder's copies are spare from now on. */
  rest(holder: string): Promise<unknown> {
    const { cache, journal } = this.options;
    this.#toRest.add(holder);
    return this.#inTurn(async () => {
      for (const digest of journal.unmeasured(holder)) journal.setSize(digest, await cache.bytesOf(digest));
      if (this.#toRest.delete(holder)) {
        this.#inUse.delete(holder);
        journal.rest(holder);
      }
      await this.#trim();
    });
  }

  /** Protects the holder's copies again: once its VM runs here, they may be the only ones. */
  rouse(holder: string): void {
    this.#toRest.delete(holder);
    this.#inUse.add(holder);
    try {
      this.options.journal.rouse(holder);
    } catch (error) {
      this.options.log.warn({ err: error, vm: holder }, 'The journal cannot be written.');
    }
  }

  /** Drops every spare copy, after some work has found the disk full. Returns whether there was any. */
  async dropAll(): Promise<boolean> {
    return (await this.#inTurn(() => this.#dropWhile(() => true))) ?? false;
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    await this.#work;
  }

  /** Beyond the reserve, spare copies take no more of the disk than they leave free. */
  async #trim(): Promise<void> {
    const { cache, journal, limitBytes } = this.options;
    await this.#dropWhile(() => journal.cachedBytes > limitBytes);
    const roomBytes = Math.max(0, (await cache.freeBytes()) - RESERVE_BYTES);
    // `cachedBytes` includes the spare copies and needs no query, so it is checked first.
    if (journal.cachedBytes <= roomBytes) return;
    const spareBytes = journal.spareBytes();
    // Each byte that is dropped also frees a byte, so dropping half of the difference is enough.
    const excessBytes = roomBytes === 0 ? spareBytes : (spareBytes - roomBytes) / 2;
    const wantedBytes = journal.cachedBytes - excessBytes;
    await this.#dropWhile(() => journal.cachedBytes > wantedBytes);
  }

  /** The copies that have been spare for longest go first. */
  async #dropWhile(isTooMuch: () => boolean): Promise<boolean> {
    const { journal, drop } = this.options;
    let hasDropped = false;
    for (let oldest; this.#timer && isTooMuch() && (oldest = journal.takeOldestResting());) {
      if (this.#inUse.has(oldest)) continue;
      await drop(oldest);
      hasDropped = true;
    }
    return hasDropped;
  }

  /** Runs `work` after all earlier work. A failure only wastes space, so it is logged, and only once until work succeeds again. */
  #inTurn<T>(work: () => Promise<T>): Promise<T | undefined> {
    const turn = this.#work.then(work).then(
      (result) => {
        this.#isFailing = false;
        return result;
      },
      (error: unknown) => {
        if (!this.#isFailing)
          this.options.log.warn({ err: error }, 'The cache could not be kept to its size.');
        this.#isFailing = true;
        return undefined;
      },
    );
    this.#work = turn;
    return turn;
  }
}
