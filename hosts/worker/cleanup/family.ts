// A family's effects stay for as long as a VM of it lives, or can still be made from one of its snapshots.
import type { SnapshotRecord } from '../../../schemas/records/vm.js';
import type { Bus } from '../../../src/bus/bus.js';
import { effectTable } from '../../../src/bus/repositories/effects.js';
import { indexedForks } from '../../../src/bus/repositories/forks.js';
import { snapshotTable, vmTable } from '../../../src/bus/storage/table.js';
import { liveVm } from '../../../src/lifecycle/transitions/change.js';

/** A VM by name and uid, as a snapshot's record has it. */
type Member = Pick<SnapshotRecord, 'vm' | 'uid' | 'family'>;

/**
 * Call after the record of a VM or a snapshot says that it is deleted. A family without effects costs one read.
 * The records of all snapshots are read only for a family with effects in which no living VM is found.
 */
export async function freeFamilyIfGone(bus: Bus, member: Member): Promise<void> {
  if (!(await hasFamilyEffects(bus, member)) || !(await new Family(bus, member).isGone())) return;
  const effects = effectTable(bus, member, 'family');
  for await (const { revision } of effects.entries()) await effects.remove(revision);
}

export async function hasFamilyEffects(bus: Bus, member: Member): Promise<boolean> {
  return !(await effectTable(bus, member, 'family').entries().next()).done;
}

class Family {
  readonly #uid: string;
  /** The name of the VM that it began with, which is in no index. */
  #founder: string | undefined;
  #snapshotsRead = 0;

  constructor(
    private readonly bus: Bus,
    { vm, uid, family = uid }: Member,
  ) {
    this.#uid = family;
    if (uid === family) this.#founder = vm;
  }

  /** Both kinds are looked for twice, as a snapshot can give way to a VM meanwhile, and a VM to a snapshot. */
  async isGone(): Promise<boolean> {
    if ((await this.#hasFork()) || (this.#founder !== undefined && (await this.#hasFounder()))) return false;
    if (await this.#hasSnapshot()) return false;
    return !((await this.#hasFork()) || (await this.#hasFounder()) || (await this.#hasSnapshot()));
  }

  async #hasFork(): Promise<boolean> {
    for await (const { state, parent } of indexedForks(this.bus, this.#uid)) {
      if (state !== 'deleted') return true;
      if (parent.uid === this.#uid) this.#founder = parent.vm;
    }
    return false;
  }

  async #hasFounder(): Promise<boolean> {
    const records = vmTable(this.bus);
    if (this.#founder !== undefined) {
      const found = await records.get(this.#founder);
      return found !== undefined && liveVm(found.value)?.uid === this.#uid;
    }
    for await (const { value } of records.entries()) if (liveVm(value)?.uid === this.#uid) return true;
    return false;
  }

  /** Until a deleted snapshot is emptied, a queued request may still start from it. A second call reads only changes. */
  async #hasSnapshot(): Promise<boolean> {
    for await (const { value, revision } of snapshotTable(this.bus).entries(this.#snapshotsRead)) {
      this.#snapshotsRead = revision;
      if ((value.family ?? value.uid) !== this.#uid) continue;
      if (!value.isEmptied) return true;
      if (value.uid === this.#uid) this.#founder = value.vm;
    }
    return false;
  }
}
