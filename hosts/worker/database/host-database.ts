import { randomBytes } from 'node:crypto';
import Database from 'better-sqlite3';
import { z } from 'zod';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';

/** `user_version` counts how many of these have run. Add to the list; never change an entry. */
const MIGRATIONS = [
  `CREATE TABLE host (id TEXT NOT NULL) STRICT;
   CREATE TABLE stores (location TEXT PRIMARY KEY) STRICT;
   CREATE TABLE machines (token TEXT PRIMARY KEY, vm TEXT NOT NULL) STRICT;
   CREATE TABLE holds (holder TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (holder, digest)) STRICT, WITHOUT ROWID;
   CREATE INDEX holds_by_digest ON holds (digest);`,
  `CREATE TABLE resting (turn INTEGER PRIMARY KEY, holder TEXT NOT NULL UNIQUE) STRICT;
   CREATE TABLE sizes (digest TEXT PRIMARY KEY, bytes INTEGER NOT NULL) STRICT, WITHOUT ROWID;`,
];

const Texts = z.array(z.string());
const Machines = z.array(z.object({ token: z.string(), vm: z.string() }));

/**
 * What this host has on its own disk: VMM processes, and who needs each cached snapshot. The bus has the truth
 * about VMs, and a snapshot that a record calls local but not stored is an upload still to be made.
 */
export class Journal {
  readonly hostId: string;
  readonly #database: Database.Database;
  #cachedBytes: number;

  constructor(file: string) {
    const database = new Database(file, { timeout: 0 });
    this.#database = database;
    try {
      // The lock is held until the process ends, and keeps a second worker out of the whole folder.
      database.pragma('locking_mode = EXCLUSIVE');
      database.pragma('journal_mode = WAL');
      database.pragma('synchronous = FULL');
      // A short log is soon written over in place, so a full disk does not stop the journal.
      database.pragma('wal_autocheckpoint = 16');
      database
        .transaction(() => {
          migrate(database, file);
        })
        .exclusive();
      this.hostId = z.string().parse(database.prepare('SELECT id FROM host').pluck().get());
      this.#cachedBytes = z.number().parse(database.prepare('SELECT total(bytes) FROM sizes').pluck().get());
    } catch (error) {
      database.close();
      if (hasCode(error, 'SQLITE_BUSY')) {
        throw new TorporError(
          'conflict',
          `Another host is using ${file}. Stop it, or give this one its own data folder.`,
        );
      }
      if (hasCode(error, 'SQLITE_NOTADB', 'SQLITE_CORRUPT')) {
        throw new TorporError(
          'internal',
          `The journal ${file} is damaged (${messageOf(error)}). Put it back from a backup.`,
        );
      }
      throw error;
    }
  }

  hasUsedStore(location: string): boolean {
    return this.#database.prepare('SELECT 1 FROM stores WHERE location = ?').get(location) !== undefined;
  }

  addStore(location: string): void {
    this.#database.prepare('INSERT OR IGNORE INTO stores (location) VALUES (?)').run(location);
  }

  /** Written before the process starts, so that no process is ever unknown. */
  addMachine(token: string, vm: string): void {
    // A power cut ends the process too, so a wake need not wait for the disk.
    this.#unsynced('INSERT INTO machines (token, vm) VALUES (?, ?)', token, vm);
  }

  removeMachine(token: string): void {
    this.#unsynced('DELETE FROM machines WHERE token = ?', token);
  }

  machines(): { token: string; vm: string }[] {
    return Machines.parse(this.#database.prepare('SELECT token, vm FROM machines').all());
  }

  /** Durable: a snapshot that nobody holds is removed at the next start. */
  hold(holder: string, digest: string): void {
    this.#database.prepare('INSERT OR IGNORE INTO holds (holder, digest) VALUES (?, ?)').run(holder, digest);
  }

  release(holder: string, digest: string): void {
    this.#unsynced('DELETE FROM holds WHERE holder = ? AND digest = ?', holder, digest);
    if (!this.isHeld(digest)) this.setSize(digest, 0);
  }

  /** Of the copies that have been measured. */
  get cachedBytes(): number {
    return this.#cachedBytes;
  }

  /** The size of the cached snapshots that only resting holders have. This query reads every hold. */
  spareBytes(): number {
    const sql = `SELECT total(bytes) FROM sizes WHERE digest NOT IN
      (SELECT digest FROM holds WHERE holder NOT IN (SELECT holder FROM resting))`;
    return z.number().parse(this.#database.prepare(sql).pluck().get());
  }

  setSize(digest: string, bytes: number): void {
    const before = z
      .number()
      .optional()
      .parse(this.#database.prepare('SELECT bytes FROM sizes WHERE digest = ?').pluck().get(digest));
    const counted = this.isHeld(digest) ? bytes : 0;
    if (counted > 0) this.#unsynced('REPLACE INTO sizes (digest, bytes) VALUES (?, ?)', digest, counted);
    else this.#unsynced('DELETE FROM sizes WHERE digest = ?', digest);
    this.#cachedBytes += counted - (before ?? 0);
  }

  unmeasured(holder: string): string[] {
    return Texts.parse(
      this.#database
        .prepare('SELECT digest FROM holds LEFT JOIN sizes USING (digest) WHERE holder = ? AND bytes IS NULL')
        .pluck()
        .all(holder),
    );
  }

  /** A resting holder's copies are all in the store, and are kept only to save a download. */
  rest(holder: string): void {
    this.#unsynced('REPLACE INTO resting (holder) SELECT holder FROM holds WHERE holder = ? LIMIT 1', holder);
  }

  rouse(holder: string): void {
    this.#unsynced('DELETE FROM resting WHERE holder = ?', holder);
  }

  takeOldestResting(): string | undefined {
    const holder = z
      .string()
      .optional()
      .parse(this.#database.prepare('SELECT holder FROM resting ORDER BY turn LIMIT 1').pluck().get());
    if (holder !== undefined) this.rouse(holder);
    return holder;
  }

  activeHolders(): string[] {
    return Texts.parse(
      this.#database.prepare('SELECT holder FROM holds EXCEPT SELECT holder FROM resting').pluck().all(),
    );
  }

  heldBy(holder: string): string[] {
    return Texts.parse(
      this.#database.prepare('SELECT digest FROM holds WHERE holder = ?').pluck().all(holder),
    );
  }

  isHeld(digest: string): boolean {
    return this.#database.prepare('SELECT 1 FROM holds WHERE digest = ?').get(digest) !== undefined;
  }

  held(): Set<string> {
    return new Set(Texts.parse(this.#database.prepare('SELECT DISTINCT digest FROM holds').pluck().all()));
  }

  close(): void {
    this.#database.close();
  }

  #unsynced(sql: string, ...values: (string | number)[]): void {
    this.#database.pragma('synchronous = NORMAL');
    try {
      this.#database.prepare(sql).run(...values);
    } finally {
      this.#database.pragma('synchronous = FULL');
    }
  }
}

function migrate(database: Database.Database, file: string): void {
  const version = z.int().parse(database.pragma('user_version', { simple: true }));
  if (version > MIGRATIONS.length) {
    throw new TorporError(
      'incompatible',
      `${file} has format ${version}; this release reads ${MIGRATIONS.length}. Upgrade Torpor.`,
    );
  }
  for (const migration of MIGRATIONS.slice(version)) database.exec(migration);
  database.pragma(`user_version = ${MIGRATIONS.length}`);
  if (version === 0)
    database.prepare('INSERT INTO host (id) VALUES (?)').run(`host-${randomBytes(5).toString('hex')}`);
}
