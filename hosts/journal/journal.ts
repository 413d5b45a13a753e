import { randomBytes } from 'node:crypto';
import Database from 'better-sqlite3';
import { z } from 'zod';
import { hasCode, messageOf, TorporError } from '../../schemas/errors.js';

/** `user_version` counts how many of these have run. Add to the list; never change an entry. */
const MIGRATIONS = [
  `CREATE TABLE host (id TEXT NOT NULL) STRICT;
   CREATE TABLE stores (location TEXT PRIMARY KEY) STRICT;
   CREATE TABLE machines (token TEXT PRIMARY KEY, vm TEXT NOT NULL) STRICT;
   CREATE TABLE holds (holder TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (holder, digest)) STRICT, WITHOUT ROWID;
   CREATE INDEX holds_by_digest ON holds (digest);`,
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

  #unsynced(sql: string, ...values: string[]): void {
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
