import { randomUUID } from 'node:crypto';
import { TorporError } from '../../../schemas/errors.js';
import type { Host, HostRecord } from '../../../schemas/records/hosts.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Watchdog } from '../../drivers/watchdog/watchdog.js';
import { Doorbell } from '../vm/doorbell.js';

/** How many times a lease is renewed within its length. */
export const RENEWALS = 5;

export type HostDescription = Omit<Host, 'state' | 'leaseMs' | 'updatedAt'>;

interface LeaseDeps {
  /** A connection that carries no VM's traffic. */
  bus: Pick<Bus, 'hosts' | 'closed'>;
  watchdog: Pick<Watchdog, 'beginRenewal'>;
  leaseMs: number;
  describe: () => HostDescription;
}

/** A host's right to run VMs. A lease that ran out can be renewed, unless another host has marked this one as lost. */
export class Lease {
  readonly #workerId = randomUUID();
  readonly #lost = new AbortController();
  readonly #doorbell = new Doorbell();
  #state: Host['state'] = 'serving';
  /** Renewals start from this record, so they keep the fields that this release does not know. */
  #recordAtJoin: HostRecord | undefined;
  #revision = 0;
  #beat = 0;
  #sentAtMs = -Infinity;
  #steadySinceMs = Infinity;
  #renewing: Promise<void> | undefined;
  #isEnding = false;

  private constructor(private readonly deps: LeaseDeps) {}

  static async join(deps: LeaseDeps, state: Host['state']): Promise<Lease> {
    const lease = new Lease(deps);
    lease.#state = state;
    do {
      const found = await deps.bus.hosts.get(deps.describe().id);
      lease.#recordAtJoin = found?.value;
      lease.#revision = found?.revision ?? 0;
    } while (!(await lease.#write()));
    lease.#renewing = lease.#keepRenewing();
    return lease;
  }

  get isValid(): boolean {
    return !this.lost.aborted && performance.now() < this.#sentAtMs + this.deps.leaseMs;
  }

  /** Aborted once other hosts may have taken this host's VMs. A `conflict` as the reason forbids joining again. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  /** Since when the bus has accepted renewals with no gap of over half a lease. Infinity during such a gap. */
  get steadySinceMs(): number {
    return performance.now() - this.#sentAtMs > this.deps.leaseMs / 2 ? Infinity : this.#steadySinceMs;
  }

  setState(state: Host['state']): void {
    this.#state = state;
    this.#doorbell.ring();
  }

  /** Stops renewing. With `state`, writes that as the host's last state. Without it, the lease runs out. */
  async end(state?: Host['state']): Promise<void> {
    this.#isEnding = true;
    this.#doorbell.ring();
    await this.#renewing;
    if (state === undefined || this.lost.aborted) return;
    this.#state = state;
    await this.#write();
  }

  async #keepRenewing(): Promise<void> {
    const { bus, leaseMs } = this.deps;
    for (let triedAtMs = this.#sentAtMs; !this.lost.aborted && !bus.closed.aborted;) {
      await this.#doorbell.wait(triedAtMs + leaseMs / RENEWALS);
      this.#doorbell.reset();
      if (this.#isEnding) return;
      triedAtMs = performance.now();
      // If renewals keep failing, the lease runs out, and nothing more needs to happen.
      await this.#renew().catch(() => undefined);
    }
  }

  async #renew(): Promise<void> {
    if (await this.#write()) return;
    const { id } = this.deps.describe();
    const found = await this.deps.bus.hosts.get(id);
    if (found?.value.worker === this.#workerId && found.value.state !== 'lost') {
      // Only the revision was wrong: an earlier renewal was stored late, or the bus lost the latest renewal.
      this.#revision = found.revision;
      this.#doorbell.ring();
    } else if (found && found.value.worker !== this.#workerId && found.revision > this.#revision) {
      const message = `Another worker has joined as ${id}, from ${found.value.hostname}. Give each host a data folder that is no copy of another's.`;
      this.#lost.abort(new TorporError('conflict', message));
    } else {
      this.#lost.abort(new TorporError('timeout', 'The lease ran out, and other hosts take over its VMs.'));
    }
  }

  /** False means a revision conflict. The lease counts from before the send, so it ends here before it does for peers. */
  async #write(): Promise<boolean> {
    const { bus, watchdog, leaseMs, describe } = this.deps;
    const sentAtMs = performance.now();
    const extendWatchdog = watchdog.beginRenewal(leaseMs);
    const record: HostRecord = {
      ...this.#recordAtJoin,
      format: 1,
      ...describe(),
      state: this.#state,
      leaseMs,
      updatedAt: new Date().toISOString(),
      worker: this.#workerId,
      beat: ++this.#beat,
    };
    const revision = await bus.hosts.put(record.id, record, this.#revision);
    if (revision === undefined) return false;
    if (this.steadySinceMs === Infinity) this.#steadySinceMs = performance.now();
    this.#revision = revision;
    this.#sentAtMs = sentAtMs;
    if (this.#state !== 'stopped') extendWatchdog();
    return true;
  }
}
