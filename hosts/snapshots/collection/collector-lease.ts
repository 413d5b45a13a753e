import { randomUUID } from 'node:crypto';
import { TorporError } from '../../../schemas/errors.js';
import type { UpkeepTurn } from '../../../schemas/records/store.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Revised } from '../../../src/bus/storage/table.js';
import { startClock } from '../stores/time.js';
import { collectorRecord, type FleetRecord } from './records.js';

const RENEW_MS = 60_000;
/** Its holder stops at half of this. The other half is for a call under way, and for clocks that differ. */
const LEASE_MS = 600_000;

/** Keeps collections apart from each other, and stops one that was paused. Uploads never wait for it. */
export class CollectorLease {
  readonly #holder = randomUUID();
  /** Its fields that this release does not know are kept. */
  readonly #found: UpkeepTurn | undefined;
  #revision: number;
  #sinceRenewalMs = startClock();
  #renewal: Promise<void> | undefined;

  private constructor(
    private readonly record: FleetRecord<UpkeepTurn>,
    standing: Revised<UpkeepTurn> | undefined,
  ) {
    this.#found = standing?.value;
    this.#revision = standing?.revision ?? 0;
  }

  static async take(bus: Bus): Promise<CollectorLease> {
    const record = collectorRecord(bus);
    const standing = await record.get();
    const lease = new CollectorLease(record, standing);
    if ((standing?.value.untilMs ?? 0) > Date.now() || !(await lease.#write(Date.now() + LEASE_MS))) {
      const remedy = `Try again when it has ended, or ${LEASE_MS / 60_000} minutes after it was killed.`;
      throw new TorporError('conflict', `Another collection is running. ${remedy}`);
    }
    return lease;
  }

  /** Renews it if that is due, and throws if it may have ended. */
  async assertHeld(): Promise<void> {
    if (this.#sinceRenewalMs() > RENEW_MS) await (this.#renewal ??= this.#renew());
    if (this.#sinceRenewalMs() > LEASE_MS / 2) throw paused();
  }

  async release(): Promise<void> {
    await this.#write(0);
  }

  async #renew(): Promise<void> {
    const sinceSentMs = startClock();
    if (this.#sinceRenewalMs() > LEASE_MS / 2 || !(await this.#write(Date.now() + LEASE_MS))) throw paused();
    this.#sinceRenewalMs = sinceSentMs;
    this.#renewal = undefined;
  }

  async #write(untilMs: number): Promise<boolean> {
    const revision = await this.record.put(
      { ...this.#found, format: 1, holder: this.#holder, untilMs },
      this.#revision,
    );
    this.#revision = revision ?? this.#revision;
    return revision !== undefined;
  }
}

function paused(): TorporError {
  return new TorporError('timeout', 'The collection was held up for too long to go on safely. Run it again.');
}
