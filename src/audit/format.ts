// Opens and migrates the audit copy. People write queries against it, so its columns are a contract.
import { existsSync, mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import Sqlite, { type Database } from 'better-sqlite3';
import { z } from 'zod';
import { messageOf, TorporError, toTorporError } from '../../schemas/errors.js';

/** "TrpA", which tells a copy from any other SQLite file. */
const APPLICATION_ID = 0x54727041;
const BUSY_TIMEOUT_MS = 10_000;

/** `user_version` counts how many of these have run. Add to the list; never change an entry. */
const MIGRATIONS = [
  `CREATE TABLE events (
     n INTEGER PRIMARY KEY, seq INTEGER NOT NULL, id TEXT NOT NULL UNIQUE,
     time TEXT NOT NULL, type TEXT NOT NULL, name TEXT NOT NULL, uid TEXT, sequence INTEGER,
     host TEXT, reason TEXT, generation INTEGER, token TEXT, total_ms REAL, cause TEXT, traceparent TEXT,
     event TEXT NOT NULL, data TEXT GENERATED ALWAYS AS (event -> '$.data') VIRTUAL
   ) STRICT;
   CREATE INDEX events_by_vm ON events (uid, sequence);
   CREATE INDEX events_by_name ON events (name, time);
   CREATE INDEX events_by_type ON events (type, time);
   CREATE INDEX events_by_time ON events (time);
   CREATE INDEX restores_by_token ON events (token) WHERE type = 'vm.restored';

   CREATE TABLE incidents (
     n INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL, name TEXT, message TEXT NOT NULL, event TEXT UNIQUE
   ) STRICT;

   CREATE TABLE position (seq INTEGER NOT NULL, id TEXT) STRICT;
   INSERT INTO position VALUES (0, NULL);

   CREATE VIEW generations AS
   SELECT began.name, began.uid, began.generation, began.token, began.reason, began.host,
     began.total_ms AS wake_ms, began.time AS started, ended.time AS ended, ended.type AS ended_by,
     CAST(round((julianday(ended.time) - julianday(began.time)) * 86400000) AS INTEGER) AS awake_ms
   FROM events AS began LEFT JOIN events AS ended ON ended.n = (
     SELECT n FROM events AS later INDEXED BY events_by_vm
     WHERE later.uid = began.uid AND later.sequence > began.sequence
       AND later.type IN ('vm.restored', 'vm.evicted', 'vm.failed', 'vm.deleted')
     ORDER BY later.sequence LIMIT 1
   )
   WHERE began.type = 'vm.restored';`,
  `ALTER TABLE events ADD COLUMN authtype TEXT GENERATED ALWAYS AS (event ->> '$.authtype') VIRTUAL;
   ALTER TABLE events ADD COLUMN authid TEXT GENERATED ALWAYS AS (event ->> '$.authid') VIRTUAL;
   ALTER TABLE events ADD COLUMN authclaimed TEXT GENERATED ALWAYS AS (event ->> '$.authclaimed') VIRTUAL;
   CREATE INDEX events_by_sender ON events (authtype, authid);`,
];

/** Gives a copy of format 1 the columns of the current format. A temporary view is not written to the file. */
const FORMAT_1_AS_CURRENT = `CREATE TEMP VIEW events AS
  SELECT *, event ->> '$.authtype' AS authtype, event ->> '$.authid' AS authid, event ->> '$.authclaimed' AS authclaimed
  FROM main.events`;

/** Creates the file and its folder if they are missing, and runs any new migrations. */
export function openToWrite(file: string): Database {
  return open(file, false, (database) => {
    // The format is checked before anything is written, so that a file that is refused stays as it was.
    checkedFormatOf(database, file);
    database.pragma('journal_mode = WAL');
    // The bus may drop an event soon after it is copied, so a commit must outlast a power cut.
    database.pragma('synchronous = FULL');
    database
      .transaction(() => {
        for (const migration of MIGRATIONS.slice(checkedFormatOf(database, file))) database.exec(migration);
        database.pragma(`application_id = ${APPLICATION_ID}`);
        database.pragma(`user_version = ${MIGRATIONS.length}`);
      })
      .immediate();
  });
}

/** Like `openToRead`, but an older copy appears to have the current columns. */
export function openToQuery(file: string): Database {
  return openToRead(file, FORMAT_1_AS_CURRENT);
}

/** Never migrates, as the file may be evidence, or be in use by an older release. */
export function openToRead(file: string, forFormat1 = ''): Database {
  const missing = new TorporError('not_found', `There is no copy in ${file}. Run "torpor audit sync" first.`);
  if (!existsSync(file)) throw missing;
  return open(file, true, (database) => {
    const format = checkedFormatOf(database, file);
    if (format === 0) throw missing;
    if (format === 1) database.exec(forFormat1);
    database.pragma('query_only = ON');
  });
}

function open(file: string, readonly: boolean, prepare: (database: Database) => void): Database {
  let database: Database | undefined;
  try {
    if (!readonly) mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    database = new Sqlite(file, { readonly, timeout: BUSY_TIMEOUT_MS });
    prepare(database);
    return database;
  } catch (cause) {
    database?.close();
    const error = toTorporError(cause);
    if (error.code !== 'internal') throw error;
    const message = `${file} cannot be opened as a copy of the events (${messageOf(cause)}). Check the path, or give another with --db.`;
    throw new TorporError('invalid_request', message, { cause });
  }
}

/** Returns how many migrations have run, which is 0 for an empty file. Throws for another program's file or a newer format. */
function checkedFormatOf(database: Database, file: string): number {
  const queryInteger = (query: string): number => z.int().parse(database.prepare(query).pluck().get());
  if (queryInteger('SELECT count(*) FROM sqlite_schema') === 0) return 0;
  if (queryInteger('PRAGMA application_id') !== APPLICATION_ID)
    throw new TorporError(
      'invalid_request',
      `${file} is another program's database. Give another path with --db.`,
    );
  const format = queryInteger('PRAGMA user_version');
  if (format <= MIGRATIONS.length) return format;
  throw new TorporError(
    'incompatible',
    `The copy ${file} has format ${format}; this release reads ${MIGRATIONS.length}. Upgrade Torpor.`,
  );
}
