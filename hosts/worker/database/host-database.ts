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
  // Snapshots share files, so sizes are counted by inode. With an empty queue, the next start measures each holder again.
  `DROP TABLE sizes;
   DELETE FROM resting;
   CREATE TABLE files (digest TEXT NOT NULL, inode TEXT NOT NULL, bytes INTEGER NOT NULL, PRIMARY KEY (digest, inode))
     STRICT, WITHOUT ROWID;
   CREATE INDEX files_by_inode ON files (inode);`,
];

const MachineRow = z.object({ token: z.string(), vm: z.string() });

/**
 * This host's SQLite file. It lists the VMM processes, and the holders (usually VMs) that need each cached snapshot.
 * The table `resting` is the queue of spare holders (see `markSpare`). Messages to users call the file the journal.
 * It has no list of pending uploads, because each VM's record on the bus says which snapshot is not stored yet.
 */
export class HostDatabase {
  readonly hostId: string;
  readonly #database: Database.Database;
  #cachedBytes: number;

  constructor(file: string) {
    const database = new Database(file, { timeout: 0 });
    this.#database = database;
    try {
      // SQLite's lock is held until the file is closed, and keeps a second worker out of the whole folder.
      database.pragma('locking_mode = EXCLUSIVE');
      database.pragma('journal_mode = WAL');
      database.pragma('synchronous = FULL');
      // A short write-ahead log is soon overwritten in place, so writes still succeed on a full disk.
      database.pragma('wal_autocheckpoint = 16');
      database.transaction(() => migrate(database, file)).exclusive();
      this.hostId = this.#queryValue(z.string(), 'SELECT id FROM host');
      this.#cachedBytes = this.#queryValue(
        z.number(),
        'SELECT total(bytes) FROM (SELECT DISTINCT inode, bytes FROM files)',
      );
    } catch (error) {
      database.close();
      const inUse = `Another host is using ${file}. Stop it, or give this one its own data folder.`;
      if (hasCode(error, 'SQLITE_BUSY')) throw new TorporError('conflict', inUse);
      if (!hasCode(error, 'SQLITE_NOTADB', 'SQLITE_CORRUPT')) throw error;
      const damaged = `The journal ${file} is damaged (${messageOf(error)}). Put it back from a backup.`;
      throw new TorporError('internal', damaged);
    }
  }

  hasUsedStore(location: string): boolean {
    return this.#database.prepare('SELECT 1 FROM stores WHERE location = ?').get(location) !== undefined;
  }

  addStore(location: string): void {
    this.#database.prepare('INSERT OR IGNORE INTO stores (location) VALUES (?)').run(location);
  }

  /** Call before the VMM starts, so that no process is ever unknown. */
  addMachine(token: string, vm: string): void {
    // The write is not synced, to keep a wake fast. A power cut that loses the row ends the VMM too.
    this.#writeUnsynced('INSERT INTO machines (token, vm) VALUES (?, ?)', token, vm);
  }

  removeMachine(token: string): void {
    this.#writeUnsynced('DELETE FROM machines WHERE token = ?', token);
  }

  machines(): z.infer<typeof MachineRow>[] {
    return z.array(MachineRow).parse(this.#database.prepare('SELECT token, vm FROM machines').all());
  }

  /** Keeps a snapshot cached for `holder`. The write is synced, as the next start removes what nobody holds. */
  hold(holder: string, digest: string): void {
    this.#database.prepare('INSERT OR IGNORE INTO holds (holder, digest) VALUES (?, ?)').run(holder, digest);
  }

  release(holder: string, digest: string): void {
    this.#writeUnsynced('DELETE FROM holds WHERE holder = ? AND digest = ?', holder, digest);
    if (!this.isHeld(digest)) this.setSizes(digest, new Map());
  }

  /** The total size of the cached snapshots that have been measured. A file that they share counts once. */
  get cachedBytes(): number {
    return this.#cachedBytes;
  }

  /** The size of the cached files that only spare holders have. This query reads every hold. */
  spareBytes(): number {
    const sql = `SELECT total(bytes) FROM (SELECT inode, bytes FROM files EXCEPT
      SELECT inode, bytes FROM files JOIN holds USING (digest) WHERE holder NOT IN (SELECT holder FROM resting))`;
    return this.#queryValue(z.number(), sql);
  }

  /** Records the size of each of a snapshot's files, by inode. */
  setSizes(digest: string, sizes: Map<string, number>): void {
    const sql = `SELECT total(bytes) FROM files AS own WHERE digest = ? AND NOT EXISTS
      (SELECT 1 FROM files WHERE inode = own.inode AND bytes = own.bytes AND digest != own.digest)`;
    const unsharedBytes = (): number => this.#queryValue(z.number(), sql, digest);
    const before = unsharedBytes();
    try {
      this.#writeUnsynced('DELETE FROM files WHERE digest = ?', digest);
      if (sizes.size === 0 || !this.isHeld(digest)) return;
      const json = JSON.stringify(Object.fromEntries(sizes));
      this.#writeUnsynced('INSERT INTO files SELECT ?, key, value FROM json_each(?)', digest, json);
    } finally {
      this.#cachedBytes += unsharedBytes() - before;
    }
  }

  /** The holder's snapshots whose sizes have not been set. */
  unmeasured(holder: string): string[] {
    const sql = 'SELECT digest FROM holds LEFT JOIN files USING (digest) WHERE holder = ? AND bytes IS NULL';
    return this.#queryStrings(sql, holder);
  }

  /** A spare holder's snapshots are all in the store, and stay cached only to save a download. */
  markSpare(holder: string): void {
    const sql = 'REPLACE INTO resting (holder) SELECT holder FROM holds WHERE holder = ? LIMIT 1';
    this.#writeUnsynced(sql, holder);
  }

  markInUse(holder: string): void {
    this.#writeUnsynced('DELETE FROM resting WHERE holder = ?', holder);
  }

  /** Removes the holder that has been spare for longest from the queue, and returns it. */
  takeOldestSpare(): string | undefined {
    const [holder] = this.#queryStrings('SELECT holder FROM resting ORDER BY turn LIMIT 1');
    if (holder !== undefined) this.markInUse(holder);
    return holder;
  }

  holdersInUse(): string[] {
    return this.#queryStrings('SELECT holder FROM holds EXCEPT SELECT holder FROM resting');
  }

  heldBy(holder: string): string[] {
    return this.#queryStrings('SELECT digest FROM holds WHERE holder = ?', holder);
  }

  isHeld(digest: string): boolean {
    return this.#database.prepare('SELECT 1 FROM holds WHERE digest = ?').get(digest) !== undefined;
  }

  heldDigests(): Set<string> {
    return new Set(this.#queryStrings('SELECT DISTINCT digest FROM holds'));
  }

  close(): void {
    this.#database.close();
  }

  #queryValue<T>(schema: z.ZodType<T>, sql: string, ...values: string[]): T {
    return schema.parse(this.#database.prepare(sql).pluck().get(values));
  }

  #queryStrings(sql: string, ...values: string[]): string[] {
    return z.array(z.string()).parse(this.#database.prepare(sql).pluck().all(values));
  }

  #writeUnsynced(sql: string, ...values: (string | number)[]): void {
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
