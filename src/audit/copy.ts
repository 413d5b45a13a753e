// Writes events and incidents to the audit copy, which is a SQLite file. Only format.ts also writes to it, to migrate it.
import { isDeepStrictEqual } from 'node:util';
import type Database from 'better-sqlite3';
import { z } from 'zod';
import { TorporError } from '../../schemas/errors.js';
import type { CloudEvent } from '../../schemas/events/events.js';
import { quote } from '../../schemas/parsing/parse.js';
import { openToWrite } from './format.js';

/** The last stream sequence that is copied, and the id of its event. The id shows whether the bus is still the same. */
export const Position = z.object({ seq: z.int(), id: z.string().nullable() });
export type Position = z.infer<typeof Position>;

/** An event came again with other content; the bus's stream was reset; or the bus dropped events before they were copied. */
export const IncidentKind = z.enum(['conflict', 'reset', 'trimmed']);

export interface Incident {
  kind: z.infer<typeof IncidentKind>;
  message: string;
}

export interface Batch {
  events: { event: CloudEvent; seq: number }[];
  incidents: Incident[];
  position: Position;
}

const orNull = <T>(schema: z.ZodType<T>): z.ZodType<T | null> => schema.nullable().catch(null);

/** The data fields that get a column. If a later release reshapes a field, its column is null and the event is kept. */
const Columns = z.object({
  uid: orNull(z.string()),
  host: orNull(z.string()),
  reason: orNull(z.string()),
  generation: orNull(z.object({ token: z.string(), counter: z.int() })),
  timings: orNull(z.object({ totalMs: z.number() })),
});

export class AuditCopy {
  readonly #database: Database.Database;
  readonly #statements: Record<'add' | 'find' | 'report' | 'position' | 'move', Database.Statement>;
  /** The position after the last commit. */
  position: Position;

  constructor(private readonly file: string) {
    const database = openToWrite(file);
    this.#database = database;
    this.#statements = {
      add: database.prepare(
        `INSERT INTO events (seq, id, time, type, name, uid, sequence, host, reason, generation, token, total_ms, cause, traceparent, event)
         VALUES (@seq, @id, @time, @type, @name, @uid, @sequence, @host, @reason, @generation, @token, @totalMs, @cause, @traceparent, @event)
         ON CONFLICT (id) DO NOTHING`,
      ),
      find: database.prepare('SELECT event FROM events WHERE id = ?').pluck(),
      report: database.prepare(
        'INSERT INTO incidents (time, kind, name, message, event) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING',
      ),
      position: database.prepare('SELECT seq, id FROM position'),
      move: database.prepare('UPDATE position SET seq = @seq, id = @id'),
    };
    this.position = Position.parse(this.#statements.position.get());
  }

  /** Writes the batch in one transaction. Returns how many events were new, and the batch's incidents plus any conflicts. */
  commit({ events, incidents, position }: Batch): { added: number; incidents: Incident[] } {
    const result = { added: 0, incidents: [...incidents] };
    this.#database
      .transaction(() => {
        if (!isDeepStrictEqual(Position.parse(this.#statements.position.get()), this.position))
          throw new TorporError('conflict', `Another sync is writing to ${this.file}. Run one at a time.`);
        for (const incident of incidents) this.#insertIncident(incident);
        for (const { event, seq } of events) {
          if (this.#statements.add.run(toRow(event, seq)).changes > 0) result.added++;
          else result.incidents.push(...this.#insertConflictIfDifferent(event));
        }
        this.#statements.move.run(position);
      })
      .immediate();
    this.position = position;
    return result;
  }

  close(): void {
    this.#database.close();
  }

  #insertConflictIfDifferent(repeat: CloudEvent): Incident[] {
    const first: unknown = JSON.parse(z.string().parse(this.#statements.find.get(repeat.id)));
    if (isDeepStrictEqual(first, repeat)) return [];
    const incident: Incident = {
      kind: 'conflict',
      message: `The event ${quote(repeat.id)} came again with other content. The first is kept, and the other is in the table incidents.`,
    };
    return this.#insertIncident(incident, repeat) ? [incident] : [];
  }

  /** Returns false if the same event has been reported before. */
  #insertIncident({ kind, message }: Incident, event?: CloudEvent): boolean {
    const name = event?.subject ?? null;
    const text = event ? JSON.stringify(event) : null;
    return this.#statements.report.run(new Date().toISOString(), kind, name, message, text).changes > 0;
  }
}

function toRow(event: CloudEvent, seq: number): Record<string, string | number | null> {
  const { uid, host, reason, generation, timings } = Columns.parse(event.data);
  return {
    seq,
    id: event.id,
    name: event.subject,
    host,
    reason,
    // Every time is stored in the same form, so that times compare as text.
    time: new Date(event.time).toISOString(),
    type: event.type.replace(/^torpor\./, ''),
    uid: /^\/torpor\/vms\/(.+)/.exec(event.source)?.[1] ?? uid,
    sequence: event.sequence === undefined ? null : Math.min(Number(event.sequence), Number.MAX_SAFE_INTEGER),
    generation: generation?.counter ?? null,
    token: generation?.token ?? null,
    totalMs: timings?.totalMs ?? null,
    cause: event.causationid ?? null,
    traceparent: event.traceparent ?? null,
    event: JSON.stringify(event),
  };
}
