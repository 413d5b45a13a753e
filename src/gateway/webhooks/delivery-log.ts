// A gateway's side of the log of deliveries. A log that is slow or broken holds a request up for a moment at most, and
// never fails it.
import type { FastifyBaseLogger } from 'fastify';
import pTimeout from 'p-timeout';
import { messageOf } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { type DeliveryRecord, WEBHOOK_LOG_LIMITS } from '../../../schemas/records/webhook-log.js';
import type { GatewayRecords, LogEntry } from '../../client/gateway-records.js';
import type { WebhookEvent } from './provider.js';

/** A request waits this long for one read or write of the log. A write then goes on without it. */
const WAIT_MS = 400;
/** After this many waits in a row that failed or ran out, requests do not wait for the log for `PAUSE_MS`. */
const MISSES_BEFORE_PAUSE = 5;
const PAUSE_MS = 5000;
const WARNING_INTERVAL_MS = 60_000;
const MAX_WRITES = 1000;
/** The payloads that are being written. Beyond this, an entry is written without its payload. */
const MAX_WRITING_BYTES = 128 * MIB;
/** For each webhook and each outcome that counts as noise. */
const NOISE_PER_SECOND = 20;
const MAX_ERROR_CHARACTERS = 500;

export type NewEntry = Omit<DeliveryRecord, 'format'>;

export class DeliveryLog {
  readonly #writes = new Set<Promise<void>>();
  readonly #noiseRates = new Map<string, { untilMs: number; written: number; skipped: number }>();
  #writingBytes = 0;
  #misses = 0;
  #pausedUntilMs = 0;
  #warnedAtMs = -Infinity;

  constructor(
    private readonly records: Pick<GatewayRecords, 'webhookLog' | 'webhookPayloads'>,
    private readonly log: Pick<FastifyBaseLogger, 'warn'>,
  ) {}

  /** The event's newest entry that led to a VM, or else its newest. Undefined if there is none, or the log cannot say. */
  findEarlier(hook: string, eventKey: string): Promise<LogEntry | undefined> {
    const find = async (): Promise<LogEntry | undefined> => {
      let newest: LogEntry | undefined;
      for await (const entry of this.records.webhookLog.ofEvent(hook, eventKey)) {
        if (entry.record.message !== undefined) return entry;
        newest ??= entry;
      }
      return newest;
    };
    return this.#isPaused ? Promise.resolve(undefined) : this.#waitBriefly(find());
  }

  /** Writes the entry of a signed event, and keeps the event for a replay. */
  addEvent(eventKey: string, entry: NewEntry, { payload, ...event }: WebhookEvent): Promise<void> {
    const { webhookLog, webhookPayloads } = this.records;
    return this.#write(async () => {
      const bytes = this.#writingBytes + payload.bytes.length > MAX_WRITING_BYTES ? 0 : payload.bytes.length;
      const kept =
        bytes > 0
          ? webhookPayloads.prepare({ record: { format: 1, ...event }, payload: payload.bytes })
          : undefined;
      this.#writingBytes += bytes;
      try {
        const isNew = await webhookLog.addEvent(eventKey, toRecord({ ...entry, payload: kept?.reference }));
        await (isNew ? kept?.store() : this.addNoise({ ...entry, outcome: 'repeat' }));
      } finally {
        this.#writingBytes -= bytes;
      }
    });
  }

  /** Entries that are over the rate are left out, and the next one says how many they were. */
  async addNoise(entry: NewEntry): Promise<void> {
    const kind = `${entry.hook} ${entry.outcome}`;
    const rate = this.#noiseRates.get(kind) ?? { untilMs: 0, written: 0, skipped: 0 };
    this.#noiseRates.set(kind, rate);
    if (performance.now() >= rate.untilMs) [rate.untilMs, rate.written] = [performance.now() + 1000, 0];
    // Noise may take only half of the writes in progress, so that it cannot crowd events out while the bus is slow.
    if (rate.written >= NOISE_PER_SECOND || this.#writes.size >= MAX_WRITES / 2) {
      rate.skipped++;
      return;
    }
    const record = toRecord({ ...entry, skipped: rate.skipped || undefined });
    [rate.written, rate.skipped] = [rate.written + 1, 0];
    await this.#write(() => this.records.webhookLog.addNoise(record));
  }

  /** Gives the writes in progress a last moment. */
  async close(): Promise<void> {
    await pTimeout(Promise.all(this.#writes), { milliseconds: WAIT_MS, message: false });
  }

  get #isPaused(): boolean {
    return performance.now() < this.#pausedUntilMs;
  }

  async #write(write: () => Promise<void>): Promise<void> {
    if (this.#writes.size >= MAX_WRITES) {
      this.#warn(`${MAX_WRITES} entries wait to be written.`);
      return;
    }
    const writing = write();
    const settled = writing
      .catch((error: unknown) => this.#warn(messageOf(error)))
      .finally(() => this.#writes.delete(settled));
    this.#writes.add(settled);
    if (!this.#isPaused) await this.#waitBriefly(writing);
  }

  async #waitBriefly<T>(work: Promise<T>): Promise<T | undefined> {
    try {
      const result = await pTimeout(work, { milliseconds: WAIT_MS });
      this.#misses = 0;
      return result;
    } catch {
      // A write reports its own failure, and what breaks a read breaks the write that follows it.
      if (++this.#misses >= MISSES_BEFORE_PAUSE) this.#pausedUntilMs = performance.now() + PAUSE_MS;
      return undefined;
    }
  }

  #warn(reason: string): void {
    if (performance.now() - this.#warnedAtMs < WARNING_INTERVAL_MS) return;
    this.#warnedAtMs = performance.now();
    this.log.warn(`Webhooks are delivered, but "torpor webhook ls" will lack some. ${reason}`);
  }
}

/** The sender chooses these texts, so they are cut. */
function toRecord({ id, type, error, ...entry }: NewEntry): DeliveryRecord {
  return {
    format: 1,
    ...entry,
    id: id?.slice(0, WEBHOOK_LOG_LIMITS.textCharacters),
    type: type?.slice(0, WEBHOOK_LOG_LIMITS.textCharacters),
    error: error && { ...error, message: error.message.slice(0, MAX_ERROR_CHARACTERS) },
  };
}
