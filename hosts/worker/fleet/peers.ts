import pLimit from 'p-limit';
import { type HostRecord, isGone } from '../../../schemas/records/hosts.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Revised } from '../../../src/bus/stored.js';
import { publishHostEvent } from './host-events.js';
import type { Lease } from './lease.js';

/** A silent host is lost after this many leases. The margin covers clock drift and the time that its watchdog takes. */
const PATIENCE = 1.25;

export interface Peer extends Revised<HostRecord> {
  /** When this revision was first seen here. No other host's clock is ever read. */
  seenAtMs: number;
}

/** The other hosts' records as this host last read them, and the detection of lost hosts. */
export class Peers {
  /** Reads run one at a time, so that an older read cannot overwrite the result of a newer one. */
  readonly #inTurn = pLimit(1);
  #peers = new Map<string, Peer>();
  #lastRevision = 0;

  constructor(
    private readonly bus: Pick<Bus, 'hosts' | 'events'>,
    private readonly hostId: string,
    private readonly lease: Pick<Lease, 'steadySinceMs'>,
  ) {}

  get all(): Peer[] {
    return [...this.#peers.values()];
  }

  /**
   * Whether another host is serving, so false for this host's own id. If the cached record does not say so, the record
   * is read from the bus, because the host may have only just joined.
   */
  async isServing(id: string): Promise<boolean> {
    if (id === this.hostId) return false;
    return this.#wasServing(id) || (await this.bus.hosts.get(id))?.value.state === 'serving';
  }

  /** Confirms with a fresh read. Call it after reading the VM's record: a returning host rejoins before it claims. */
  readonly isGone = async (id: string): Promise<boolean> =>
    !this.#wasServing(id) && isGone((await this.bus.hosts.get(id))?.value);

  /** Reads every record, and forgets the hosts that no longer have one. */
  refresh(): Promise<void> {
    return this.#inTurn(() => this.#read(0, new Map()));
  }

  /** Reads only the records that have changed since the last read. In a large fleet this is cheaper than `refresh`. */
  catchUp(): Promise<void> {
    return this.#inTurn(() => this.#read(this.#lastRevision, this.#peers));
  }

  /** Marks each silent host as `lost` on the bus. Silence counts only while this host's own renewals succeed. */
  async markLost(): Promise<void> {
    for (const peer of this.all) {
      const { value, revision, seenAtMs } = peer;
      const silentMs = performance.now() - Math.max(seenAtMs, this.lease.steadySinceMs);
      if (value.state === 'lost' || value.state === 'stopped' || silentMs < value.leaseMs * PATIENCE)
        continue;
      const lost: HostRecord = { ...value, state: 'lost', updatedAt: new Date().toISOString() };
      const written = await this.bus.hosts.put(value.id, lost, revision);
      if (written !== undefined) this.#peers.set(value.id, { ...peer, value: lost, revision: written });
    }
  }

  /** Every host that sees the loss publishes the same event, in case the host that marked it has died too. */
  publishLost({ id, worker, updatedAt }: HostRecord): Promise<void> {
    const envelope = { id: `host.lost-${worker}`, time: new Date(updatedAt) };
    return publishHostEvent(this.bus, id, { kind: 'host.lost', data: { host: id } }, envelope);
  }

  #wasServing(id: string): boolean {
    return this.#peers.get(id)?.value.state === 'serving';
  }

  async #read(afterRevision: number, peers: Map<string, Peer>): Promise<void> {
    let lastRevision = afterRevision;
    for await (const { value, revision } of this.bus.hosts.entries(afterRevision)) {
      const known = this.#peers.get(value.id);
      const isSame = known?.revision === revision && known.value.beat === value.beat;
      if (value.id !== this.hostId)
        peers.set(value.id, isSame ? known : { value, revision, seenAtMs: performance.now() });
      lastRevision = revision;
    }
    [this.#peers, this.#lastRevision] = [peers, lastRevision];
  }
}
