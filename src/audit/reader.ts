// Reads the events of the audit copy by VM, type, time and sender.
import type { Database, Statement } from 'better-sqlite3';
import { z } from 'zod';
import { CloudEvent } from '../../schemas/events/events.js';
import type { EventFilters } from '../client/events.js';
import { Position } from './copy.js';
import { openToQuery } from './format.js';

/** SQL conditions, each with the value for its `?`. One whose value is undefined is left out. */
type Conditions = Record<string, string | null | undefined>;

/** It sees the copy as it was when it was opened, while a sync may go on writing. */
export class CopyReader {
  readonly position: Position;
  readonly #database: Database;
  readonly #find: Statement;

  constructor(file: string) {
    this.#database = openToQuery(file);
    this.#database.exec('BEGIN');
    this.position = Position.parse(this.#database.prepare('SELECT seq, id FROM position').get());
    this.#find = this.#database.prepare('SELECT 1 FROM events WHERE id = ?');
  }

  has(id: string): boolean {
    return this.#find.get(id) !== undefined;
  }

  /** Yields each event as one line of JSON, in the order of the bus. */
  *lines(filters: EventFilters): Generator<string> {
    const [where, values] = whereOf(conditionsOf(filters));
    const select = this.#database.prepare(`SELECT event FROM events WHERE ${where} ORDER BY n`).pluck();
    for (const line of select.iterate(...values)) yield z.string().parse(line);
  }

  *events(filters: EventFilters): Generator<CloudEvent> {
    for (const line of this.lines(filters)) yield CloudEvent.parse(JSON.parse(line));
  }

  /** Counts the copy's incidents, and the events that would match but for a sender that is missing or only claimed. */
  doubtsAbout({
    sender,
    ...filters
  }: EventFilters): Record<'incidents' | 'unattributed' | 'claimed', number> {
    const incidents = this.#count('incidents', {});
    if (!sender) return { incidents, unattributed: 0, claimed: 0 };
    const others = conditionsOf({ ...filters, sender: undefined });
    const claim = { 'authtype = ?': 'unknown', 'authclaimed GLOB ?': `${sender.type} ${sender.id ?? '*'}` };
    return {
      incidents,
      unattributed: this.#count('events', { ...others, 'authtype IS ?': null }),
      claimed: sender.type === 'unknown' ? 0 : this.#count('events', { ...others, ...claim }),
    };
  }

  close(): void {
    this.#database.close();
  }

  #count(table: 'events' | 'incidents', conditions: Conditions): number {
    const [where, values] = whereOf(conditions);
    const count = this.#database.prepare(`SELECT count(*) FROM ${table} WHERE ${where}`).pluck();
    return z.int().parse(count.get(...values));
  }
}

function conditionsOf({ name, kind, sinceMs, untilMs, sender }: EventFilters): Conditions {
  return {
    'name = ?': name,
    'type GLOB ?': kind,
    'time >= ?': toIsoTime(sinceMs),
    'time <= ?': toIsoTime(untilMs),
    'authtype = ?': sender?.type,
    'authid = ?': sender?.id,
  };
}

function whereOf(conditions: Conditions): [where: string, values: unknown[]] {
  const given = Object.entries(conditions).filter(([, value]) => value !== undefined);
  return [['1', ...given.map(([condition]) => condition)].join(' AND '), given.map(([, value]) => value)];
}

/** The time is clamped to 1970, because a long enough `--since` reaches back before any valid date. */
function toIsoTime(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : new Date(Math.max(ms, 0)).toISOString();
}
