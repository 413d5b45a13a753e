import type { PublishedResult } from '../../../schemas/commands/table.js';
import { type LiveVm, viewOf, type VmRecord } from '../../../schemas/records/vm.js';
import type { Bus } from '../../../src/bus/bus.js';
import type { Revised } from '../../../src/bus/stored.js';
import { applyChange, type Change, claim, liveVm } from '../../../src/lifecycle/transitions/change.js';
import { released } from '../../../src/lifecycle/transitions/vm.js';
import type { Services } from '../services.js';

/** Someone else has written the record. This host may commit nothing more for the VM. */
export class FencedError extends Error {}

export interface ClaimOptions {
  prefersCached: boolean;
  /** A message has come, so the VM is likely to be woken. */
  isForMessage?: boolean;
}

type OwnedRecordDeps = Pick<Services, 'step'> & {
  bus: Pick<Bus, 'closed' | 'events' | 'owners' | 'results' | 'vms'>;
};

/** The record of a VM that this host owns. Every change is a compare-and-set against the revision that it last wrote. */
export class OwnedRecord {
  #owesOutbox = true;

  private constructor(
    private readonly deps: OwnedRecordDeps,
    private current: Revised<VmRecord>,
    private readonly removeFromIndex: () => Promise<void>,
  ) {}

  /**
   * Makes this host the owner, and creates the record if the name has none. Gives another host's id instead if that
   * host is the owner, or with `prefersCached` if the VM last ran there.
   */
  static async claim(
    deps: OwnedRecordDeps & Pick<Services, 'headStarts' | 'hostId' | 'peers'>,
    name: string,
    { prefersCached, isForMessage }: ClaimOptions,
  ): Promise<OwnedRecord | string> {
    const { bus, hostId, peers } = deps;
    let removeFromIndex: (() => Promise<void>) | undefined;
    for (;;) {
      const found = await bus.vms.get(name);
      const { owner = null, vm } = found?.value ?? {};
      const lastHost = prefersCached && owner === null ? vm?.lastHost : undefined;
      const cachingHost = lastHost && (await peers.isServing(lastHost)) ? lastHost : undefined;
      const other = owner === null || owner === hostId || (await peers.isGone(owner)) ? cachingHost : owner;
      if (other !== undefined) {
        await removeFromIndex?.();
        return other;
      }
      if (isForMessage && found) deps.headStarts.begin(found.value);
      const value = claim(found?.value, name, hostId);
      removeFromIndex ??= await bus.owners.add(hostId, name);
      const revision = await bus.vms.put(name, value, found?.revision ?? 0);
      if (revision === undefined) continue;
      await deps.step('claim:recorded', name);
      return new OwnedRecord(deps, { value, revision }, removeFromIndex);
    }
  }

  get value(): VmRecord {
    return this.current.value;
  }

  get name(): string {
    return this.value.name;
  }

  /** Undefined if the name has no VM, or only a deleted one. */
  get liveVm(): LiveVm | undefined {
    return liveVm(this.value);
  }

  /** The VM, for a caller that knows that there is one. */
  get vm(): LiveVm {
    const vm = this.liveVm;
    if (!vm) throw new Error(`${this.name} has no VM.`);
    return vm;
  }

  async commit(change: Change): Promise<void> {
    await this.write(change);
    await this.publish();
  }

  /** The first half of `commit`, for when something must happen before the events and results are published. */
  async write(change: Change): Promise<void> {
    await this.publish();
    const value = applyChange(this.value, change, new Date());
    const revision = await this.deps.bus.vms.put(this.name, value, this.current.revision);
    if (revision === undefined) throw new FencedError(`The record of ${this.name} changed under its owner.`);
    this.current = { value, revision };
    this.#owesOutbox = true;
  }

  /** Publishes the record's outbox. Events go first, so that whoever has a result can find them. */
  async publish(): Promise<void> {
    if (!this.#owesOutbox) return;
    const { bus } = this.deps;
    const { events, results } = this.value.outbox;
    for (const event of events) await bus.events.publish(event);
    for (const { cause, error, ...fields } of results) {
      const result = error ? { ok: false, error } : { ok: true, vm: viewOf(this.value), ...fields };
      // `succeeded` has checked the fields against the command's declaration.
      await bus.results.slot(this.name, cause).settleJson(result as PublishedResult);
    }
    this.#owesOutbox = false;
  }

  /** Call after a write to something other than the record. If the check passes, any later owner will see that write. */
  async assertOwner(): Promise<void> {
    const { epoch } = (await this.deps.bus.vms.get(this.name))?.value ?? {};
    if (epoch !== this.value.epoch) throw new FencedError(`${this.name} has a new owner.`);
  }

  /** Hands the VM to another host, or with null to none. */
  async release(owner: string | null): Promise<void> {
    if (owner !== null) await this.deps.bus.owners.add(owner, this.name);
    await this.write(released(owner));
    await this.deps.step('release:recorded', this.name);
    await this.removeFromIndex();
  }

  /** Lets go of a name that never had a VM, and leaves no record of it. */
  async remove(): Promise<void> {
    await this.publish();
    await this.deps.bus.vms.purge(this.name, this.current.revision);
    await this.removeFromIndex();
  }

  /** Rethrows an error that must end the actor's loop, and that no handler may turn into a result. */
  rethrowIfFatal(error: unknown): void {
    if (error instanceof FencedError || this.deps.bus.closed.aborted) throw error;
  }
}
