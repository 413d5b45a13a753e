import { type VmData, type VmRecord, viewOf } from '../../../schemas/records/vm.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import { Outcome } from '../../../src/bus/repositories/outcomes.js';
import { indexOwner } from '../../../src/bus/repositories/owners.js';
import { type Revised, vmTable } from '../../../src/bus/storage/table.js';
import {
  applyChange,
  type Change,
  claim,
  combine,
  liveVm,
} from '../../../src/lifecycle/transitions/change.js';
import type { Services } from '../services.js';
import { UnplacedError } from './machine/unplaced.js';

/** Someone else has written the record. This host may commit nothing more for the VM. */
export class FencedError extends Error {}

/** The owner's hold on one record. Every change is a compare-and-set against the revision that it last wrote. */
export class Ledger {
  #current: Revised<VmRecord>;
  #owesOutbox = true;

  private constructor(
    private readonly services: Services,
    current: Revised<VmRecord>,
    private readonly removeFromIndex: () => Promise<void>,
  ) {
    this.#current = current;
  }

  /** Gives another host's id if that is the owner, or with `prefersCached` if the VM slept there. */
  static async claim(
    services: Services,
    name: string,
    { prefersCached }: { prefersCached: boolean },
  ): Promise<Ledger | string> {
    const { bus, hostId, peers } = services;
    const records = vmTable(bus);
    let removeFromIndex: (() => Promise<void>) | undefined;
    for (;;) {
      const found = await records.get(name);
      const { owner = null, vm } = found?.value ?? {};
      const cached =
        prefersCached && owner === null && peers.isServing(vm?.lastHost ?? '') ? vm?.lastHost : undefined;
      const other = owner === null || owner === hostId || (await peers.isGone(owner)) ? cached : owner;
      if (other !== undefined) {
        await removeFromIndex?.();
        return other;
      }
      const value = claim(found?.value, name, hostId);
      removeFromIndex ??= await indexOwner(bus, hostId, name);
      const revision = await records.put(name, value, found?.revision ?? 0);
      if (revision === undefined) continue;
      await services.step('claim:recorded', name);
      return new Ledger(services, { value, revision }, removeFromIndex);
    }
  }

  get record(): VmRecord {
    return this.#current.value;
  }

  get name(): string {
    return this.record.name;
  }

  /** The VM, where the caller knows that there is one. */
  get vm(): VmData {
    const vm = liveVm(this.record);
    if (!vm) throw new Error(`${this.name} has no VM.`);
    return vm;
  }

  async commit(change: Change): Promise<void> {
    await this.write(change);
    await this.publish();
  }

  /** Half of a commit, for when something must happen before anyone is told. */
  async write(change: Change): Promise<void> {
    await this.publish();
    const value = applyChange(this.record, change, new Date());
    const revision = await vmTable(this.services.bus).put(this.name, value, this.#current.revision);
    if (revision === undefined) throw new FencedError(`The record of ${this.name} changed under its owner.`);
    this.#current = { value, revision };
    this.#owesOutbox = true;
  }

  /** Events first, so that whoever has a result can find them. */
  async publish(): Promise<void> {
    if (!this.#owesOutbox) return;
    const { bus } = this.services;
    const { events, results } = this.record.outbox;
    for (const event of events) await publishEvent(bus, event);
    for (const { cause, error, ...more } of results) {
      const outcome = new Outcome(bus, 'result', this.name, cause);
      await outcome.settleJson(error ? { ok: false, error } : { ok: true, vm: viewOf(this.record), ...more });
    }
    this.#owesOutbox = false;
  }

  /** For a write beside the record: if this passes after it, any later owner will see that write. */
  async assertOwner(): Promise<void> {
    const { epoch } = (await vmTable(this.services.bus).get(this.name))?.value ?? {};
    if (epoch !== this.record.epoch) throw new FencedError(`${this.name} has a new owner.`);
  }

  /** To another host, or to none. */
  async release(owner: string | null, alsoCommit: Change = {}): Promise<void> {
    if (owner !== null) await indexOwner(this.services.bus, owner, this.name);
    await this.write(combine(alsoCommit, { record: { owner } }));
    await this.services.step('release:recorded', this.name);
    await this.removeFromIndex();
  }

  /** Lets go of a name that never had a VM, and leaves no record of it. */
  async remove(): Promise<void> {
    await this.publish();
    await vmTable(this.services.bus).purge(this.name, this.#current.revision);
    await this.removeFromIndex();
  }

  /** Throws what no handler may turn into a result: it is for the actor's loop. */
  rethrowIfFatal(error: unknown): void {
    if (error instanceof FencedError || error instanceof UnplacedError || this.services.bus.closed.aborted)
      throw error;
  }
}
