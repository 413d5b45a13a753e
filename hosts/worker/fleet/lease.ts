import { randomUUID } from 'node:crypto';
import { TorporError } from '../../../schemas/errors.js';
import type { Host, HostRecord } from '../../../schemas/records/hosts.js';
import type { Bus } from '../../../src/bus/bus.js';
import { hostTable } from '../../../src/bus/storage/table.js';
import type { Watchdog } from '../../drivers/watchdog/watchdog.js';
import { Alarm } from '../vm/alarm.js';

/** In one lease. */
export const RENEWALS = 5;

interface LeaseNeeds {
  /** A connection that carries no VM's traffic. */
  bus: Bus;
  watchdog: Pick<Watchdog, 'beginRenewal'>;
  leaseMs: number;
  describe: () => Omit<Host, 'state' | 'leaseMs' | 'updatedAt'>;
}

/** A host's right to run VMs. One that ran out can be renewed, unless another host has marked it as lost. */
export class Lease {
  readonly #worker = randomUUID();
  readonly #lost = new AbortController();
  readonly #alarm = new Alarm();
  #state: Host['state'];
  /** The record as it was at the join. Renewals keep the fields that this release does not know. */
  #found: HostRecord | undefined;
  #revision = 0;
  #beat = 0;
  #sentAtMs = -Infinity;
  #steadySinceMs = Infinity;
  #renewing: Promise<void> | undefined;
  #isEnding = false;

  private constructor(
    private readonly needs: LeaseNeeds,
    state: Host['state'],
  ) {
    this.#state = state;
  }

  static async join(needs: LeaseNeeds, state: Host['state']): Promise<Lease> {
    const lease = new Lease(needs, state);
    do {
      const found = await hostTable(needs.bus).get(needs.describe().id);
      [lease.#found, lease.#revision] = [found?.value, found?.revision ?? 0];
    } while (!(await lease.#write()));
    lease.#renewing = lease.#keepRenewing();
    return lease;
  }

  get isValid(): boolean {
    return !this.lost.aborted && performance.now() < this.#sentAtMs + this.needs.leaseMs;
  }

  /** Aborted once others may have taken this host's VMs. The reason is a `conflict` if it must not join again. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  /** Since when the bus has taken renewals without a gap. Infinity during a gap. */
  get steadySinceMs(): number {
    return performance.now() - this.#sentAtMs > this.needs.leaseMs / 2 ? Infinity : this.#steadySinceMs;
  }

  announce(state: Host['state']): void {
    this.#state = state;
    this.#alarm.ring();
  }

  /** With a state, that is written last. Without, the lease runs out. */
  async end(state?: Host['state']): Promise<void> {
    this.#isEnding = true;
    this.#alarm.ring();
    await this.#renewing;
    if (state === undefined || this.lost.aborted) return;
    this.#state = state;
    await this.#write();
  }

  async #keepRenewing(): Promise<void> {
    const { bus, leaseMs } = this.needs;
    for (let triedAtMs = this.#sentAtMs; !this.lost.aborted && !bus.closed.aborted;) {
      await this.#alarm.wait(triedAtMs + leaseMs / RENEWALS);
      this.#alarm.reset();
      if (this.#isEnding) return;
      triedAtMs = performance.now();
      // If it keeps failing the lease runs out, which is all that must happen.
      await this.#renew().catch(() => undefined);
    }
  }

  async #renew(): Promise<void> {
    if (await this.#write()) return;
    const { id } = this.needs.describe();
    const found = await hostTable(this.needs.bus).get(id);
    if (found?.value.worker === this.#worker && found.value.state !== 'lost') {
      // An earlier try landed late, or the bus lost the last one.
      this.#revision = found.revision;
      this.#alarm.ring();
    } else if (found && found.value.worker !== this.#worker && found.revision > this.#revision) {
      this.#lost.abort(
        new TorporError(
          'conflict',
          `Another worker has joined as ${id}, from ${found.value.hostname}. Give each host a data folder that is no copy of another's.`,
        ),
      );
    } else {
      this.#lost.abort(new TorporError('timeout', 'The lease ran out, and other hosts take over its VMs.'));
    }
  }

  /** The lease counts from before the renewal was sent, so it ends here before anyone else can think so. */
  async #write(): Promise<boolean> {
    const { bus, watchdog, leaseMs, describe } = this.needs;
    const [sentAtMs, extend] = [performance.now(), watchdog.beginRenewal(leaseMs)];
    const record: HostRecord = {
      ...{ ...this.#found, format: 1, ...describe(), state: this.#state, leaseMs },
      ...{ updatedAt: new Date().toISOString(), worker: this.#worker, beat: ++this.#beat },
    };
    const revision = await hostTable(bus).put(record.id, record, this.#revision);
    if (revision === undefined) return false;
    if (this.steadySinceMs === Infinity) this.#steadySinceMs = performance.now();
    [this.#revision, this.#sentAtMs] = [revision, sentAtMs];
    if (this.#state !== 'stopped') extend();
    return true;
  }
}
