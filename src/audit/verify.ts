// Looks for faults in the audit copy. SQLite does the sorting, so that only one VM's state is in memory at a time.
import type { Database } from 'better-sqlite3';
import { z } from 'zod';
import { IncidentKind } from './copy.js';
import { openToRead } from './format.js';
import { type Fault, HistoryChecker, NumberedEvent } from './history.js';

interface Finding {
  kind: Fault[0] | 'reuse' | z.infer<typeof IncidentKind>;
  time: string;
  name: string | null;
  uid: string | null;
  message: string;
}

const Totals = z.object({ events: z.int(), vms: z.int(), until: z.string().nullable() });
const Reuse = NumberedEvent.extend({ firstName: z.string(), firstGeneration: z.int().nullable() });
const Incident = z.object({
  kind: IncidentKind,
  time: z.string(),
  name: z.string().nullable(),
  message: z.string(),
});

/** The whole copy is checked. Findings from before `sinceMs` are left out. */
export function* verify(file: string, sinceMs = -Infinity): Generator<Finding, z.infer<typeof Totals>> {
  const database = openToRead(file);
  try {
    // A transaction keeps the view consistent while a sync goes on writing.
    database.exec('BEGIN');
    for (const check of [findHistoryFaults, findReusedTokens, findIncidents])
      for (const finding of check(database)) if (Date.parse(finding.time) >= sinceMs) yield finding;
    const totals = database.prepare(
      `SELECT (SELECT count(*) FROM events) AS events, (SELECT max(time) FROM events) AS until,
         (SELECT count(DISTINCT uid) FROM events WHERE sequence IS NOT NULL) AS vms`,
    );
    return Totals.parse(totals.get());
  } finally {
    database.close();
  }
}

function* findHistoryFaults(database: Database): Generator<Finding> {
  const events = database.prepare(
    `SELECT uid, name, sequence, type, time, reason, generation, token FROM events
     WHERE sequence IS NOT NULL ORDER BY uid, sequence, n`,
  );
  let current: { uid: string | null; history: HistoryChecker } | undefined;
  for (const row of events.iterate()) {
    const event = NumberedEvent.parse(row);
    const { uid, name, time } = event;
    if (current?.uid !== uid) current = { uid, history: new HistoryChecker() };
    for (const [kind, message] of current.history.check(event)) yield { kind, time, name, uid, message };
  }
}

function* findReusedTokens(database: Database): Generator<Finding> {
  const reuses = database.prepare(
    `SELECT again.uid, again.name, ifnull(again.sequence, 0) AS sequence, again.type, again.time, again.reason,
       again.generation, again.token, first.name AS firstName, first.generation AS firstGeneration
     FROM (
       SELECT token, min(n) AS n FROM events INDEXED BY restores_by_token
       WHERE type = 'vm.restored' GROUP BY token HAVING count(*) > 1
     ) AS reused
     CROSS JOIN events AS first ON first.n = reused.n
     CROSS JOIN events AS again INDEXED BY restores_by_token
       ON again.type = 'vm.restored' AND again.token = reused.token AND again.n > reused.n`,
  );
  for (const row of reuses.iterate()) {
    const { time, name, uid, generation, token, firstName, firstGeneration } = Reuse.parse(row);
    const message = `Generation ${String(generation)} has the token ${String(token)}, as generation ${String(firstGeneration)} of ${firstName} had.`;
    yield { kind: 'reuse', time, name, uid, message };
  }
}

function* findIncidents(database: Database): Generator<Finding> {
  for (const row of database.prepare('SELECT kind, time, name, message FROM incidents ORDER BY n').iterate())
    yield { ...Incident.parse(row), uid: null };
}
