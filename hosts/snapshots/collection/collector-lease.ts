import { randomUUID } from 'node:crypto';
import { TorporError } from '../../../schemas/errors.js';
import type { StoreLease } from '../../../schemas/records/store.js';
import type { SingleRecord } from '../../../src/bus/stored.js';
import { startStopwatch } from '../stores/store.js';

const RENEW_MS = 60_000;
/** The collector stops after half of the lease. The other half allows for a call in flight, and clock skew. */
const LEASE_MS = 600_000;

/** Lets one garbage collection run at a time, and stops one whose process was paused. Uploads never wait for it. */
export class CollectorLease {
  readonly #holder = randomUUID();
  #sinceRenewalMs = startStopwatch();
  #renewal: Promise<void> | undefined;

  private constructor(
    private readonly record: SingleRecord<StoreLease>,
    /** The record as it was read. It is written back so that fields from a newer release are kept. */
    private readonly previous: StoreLease | undefined,
    private revision: number,
  ) {}

  static async take(record: SingleRecord<StoreLease>): Promise<CollectorLease> {
    const current = await record.get();
    const lease = new CollectorLease(record, current?.value, current?.revision ?? 0);
    if ((current?.value.untilMs ?? 0) > Date.now() || !(await lease.#write(Date.now() + LEASE_MS))) {
      const remedy = `Try again when it has ended, or ${LEASE_MS / 60_000} minutes after it was killed.`;
      throw new TorporError('conflict', `Another collection is running. ${remedy}`);
    }
    return lease;
  }

  /** Renews the lease if that is due, and throws if it may have expired. */
  async assertHeld(): Promise<void> {
    if (this.#sinceRenewalMs() > RENEW_MS) await (this.#renewal ??= this.#renew());
    if (this.#sinceRenewalMs() > LEASE_MS / 2) throw leaseLostError();
  }

  async release(): Promise<void> {
    await this.#write(0);
  }

  async #renew(): Promise<void> {
    const sinceSentMs = startStopwatch();
    if (this.#sinceRenewalMs() > LEASE_MS / 2 || !(await this.#write(Date.now() + LEASE_MS)))
      throw leaseLostError();
    this.#sinceRenewalMs = sinceSentMs;
    this.#renewal = undefined;
  }

  async #write(untilMs: number): Promise<boolean> {
    const lease: StoreLease = { ...this.previous, format: 1, holder: this.#holder, untilMs };
    const revision = await this.record.put(lease, this.revision);
    this.revision = revision ?? this.revision;
    return revision !== undefined;
  }
}

function leaseLostError(): TorporError {
  return new TorporError('timeout', 'The collection was held up for too long to go on safely. Run it again.');
}
