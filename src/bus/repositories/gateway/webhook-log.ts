// The entries of the log of webhook deliveries. Those that need no secret to cause have a stream of their own, with a
// limit for each webhook and outcome, so that no number of them pushes another kind of entry out.
import { createHash, randomUUID } from 'node:crypto';
import { parseStored } from '../../../../schemas/parsing/parse.js';
import { positionKey, positionOf } from '../../../../schemas/records/position.js';
import { DeliveryRecord, isNoise, WEBHOOK_LOG_LIMITS } from '../../../../schemas/records/webhook-log.js';
import { newestFirst } from '../../storage/newest-first.js';
import type { Streams } from '../../storage/stream.js';
import { encodeJson, type Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';

export interface LogEntry {
  key: string;
  timeUs: number;
  record: DeliveryRecord;
}

export interface LogFilter {
  hook?: string | undefined;
  /** The provider's own id. */
  id?: string | undefined;
  outcome?: string | undefined;
  sinceUs?: number | undefined;
  beforeUs?: number | undefined;
}

export class WebhookLog {
  constructor(private readonly streams: Pick<Streams, 'deliveries' | 'noise'>) {}

  /**
   * `eventKey` is the same for each delivery of one event. Returns false, and stores nothing, if a request that raced
   * with this one has just stored the same outcome. A replay is always stored.
   */
  async addEvent(eventKey: string, record: DeliveryRecord): Promise<boolean> {
    const { hook, id = '', outcome, message, replayOf } = record;
    const subject = subjects.deliveries({ hook, eventKey, idKey: idKeyOf(id), outcome });
    const msgID = replayOf === undefined ? [eventKey, outcome, message].join() : randomUUID();
    const { bus } = this.streams.deliveries;
    return !(await bus.call(() => bus.js.publish(subject, encodeJson(record), { msgID }))).duplicate;
  }

  async addNoise(record: DeliveryRecord): Promise<void> {
    const subject = subjects.noise(record.hook, record.outcome);
    await this.streams.noise.append(subject, encodeJson(record), [], randomUUID());
  }

  async get(key: string): Promise<LogEntry | undefined> {
    const position = positionOf(key);
    if (position.seq === 0) return undefined;
    const message = (await this.streams.deliveries.at(position)) ?? (await this.streams.noise.at(position));
    return message && toEntry(message);
  }

  /** The entries of one event, newest first. Its repeats are not among them. */
  async *ofEvent(hook: string, eventKey: string): AsyncGenerator<LogEntry> {
    const subject = subjects.deliveries({ hook, eventKey });
    for await (const message of newestFirst(this.streams.deliveries, subject)) yield toEntry(message);
  }

  /** The newest `limit` entries that pass the filter, newest first. */
  async list(filter: LogFilter, limit: number): Promise<LogEntry[]> {
    const { outcome } = filter;
    const sources =
      outcome === undefined
        ? (['deliveries', 'noise'] as const)
        : ([isNoise(outcome) ? 'noise' : 'deliveries'] as const);
    const lists = await Promise.all(sources.map((source) => this.listFrom(source, filter, limit)));
    return lists
      .flat()
      .sort((a, b) => b.timeUs - a.timeUs)
      .slice(0, limit);
  }

  /** Like `list`, for one of the two streams. The subjects of noise have no id, so a search there reads each entry. */
  async listFrom(source: 'deliveries' | 'noise', filter: LogFilter, limit: number): Promise<LogEntry[]> {
    const { hook, outcome, sinceUs = 0, beforeUs } = filter;
    const id = filter.id?.slice(0, WEBHOOK_LOG_LIMITS.textCharacters);
    const subject =
      source === 'noise'
        ? subjects.noise(hook, outcome)
        : subjects.deliveries({ hook, outcome, idKey: id === undefined ? undefined : idKeyOf(id) });
    const entries: LogEntry[] = [];
    for await (const message of newestFirst(this.streams[source], subject, beforeUs)) {
      const entry = toEntry(message);
      if (entry.timeUs < sinceUs) break;
      if (id === undefined || entry.record.id === id) entries.push(entry);
      if (entries.length === limit) break;
    }
    return entries;
  }
}

/** A provider's id can be any text, so a subject has its hash. */
function idKeyOf(id: string): string {
  return createHash('sha256').update(id).digest('hex').slice(0, 16);
}

function toEntry({ data, position }: Message): LogEntry {
  const record = parseStored(DeliveryRecord, data, 'entry of the webhook log');
  return { key: positionKey(position), timeUs: position.timeUs, record };
}
