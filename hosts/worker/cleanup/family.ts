// Frees a family's shared effects. A family is a VM and all its forks. Its effects stay for as long as one of its VMs
// lives, or can still be made from one of its snapshots.
import type { SnapshotRecord } from '../../../schemas/records/snapshot.js';
import type { Bus } from '../../../src/bus/bus.js';
import { liveVm } from '../../../src/lifecycle/transitions/change.js';

export type FamilyBus = Pick<Bus, 'effects' | 'forks' | 'snapshots' | 'vms'>;
type FamilyMember = Pick<SnapshotRecord, 'vm' | 'uid' | 'family'>;

/**
 * Call after the record of a VM or a snapshot says that it is deleted. A family without effects costs one read.
 * The records of all snapshots are read only for a family with effects in which no living VM is found.
 */
export async function freeFamilyIfGone(bus: FamilyBus, member: FamilyMember): Promise<void> {
  if (!(await hasFamilyEffects(bus, member)) || !(await new Family(bus, member).isGone())) return;
  const effects = bus.effects.of(member, 'family');
  for await (const { revision } of effects.entries()) await effects.remove(revision);
}

export async function hasFamilyEffects(bus: FamilyBus, member: FamilyMember): Promise<boolean> {
  return !(await bus.effects.of(member, 'family').entries().next()).done;
}

class Family {
  readonly #uid: string;
  /** The name of the family's first VM, once it is known. The index of forks does not list that VM. */
  #rootName: string | undefined;
  #lastSnapshotRevision = 0;

  constructor(
    private readonly bus: FamilyBus,
    { vm, uid, family = uid }: FamilyMember,
  ) {
    this.#uid = family;
    if (uid === family) this.#rootName = vm;
  }

  /** Looks twice for VMs and snapshots, as during the search a VM may leave a snapshot behind, or the reverse. */
  async isGone(): Promise<boolean> {
    if ((await this.#hasFork()) || (this.#rootName !== undefined && (await this.#hasRoot()))) return false;
    if (await this.#hasSnapshot()) return false;
    return !((await this.#hasFork()) || (await this.#hasRoot()) || (await this.#hasSnapshot()));
  }

  async #hasFork(): Promise<boolean> {
    for await (const { state, parent } of this.bus.forks.entries(this.#uid)) {
      if (state !== 'deleted') return true;
      if (parent.uid === this.#uid) this.#rootName = parent.vm;
    }
    return false;
  }

  async #hasRoot(): Promise<boolean> {
    if (this.#rootName !== undefined) {
      const found = await this.bus.vms.get(this.#rootName);
      return found !== undefined && liveVm(found.value)?.uid === this.#uid;
    }
    for await (const { value } of this.bus.vms.entries()) if (liveVm(value)?.uid === this.#uid) return true;
    return false;
  }

  /** A deleted snapshot counts until `isEmptied`, as a queued request may use it. Later calls read only changes. */
  async #hasSnapshot(): Promise<boolean> {
    for await (const { value, revision } of this.bus.snapshots.entries(this.#lastSnapshotRevision)) {
      this.#lastSnapshotRevision = revision;
      if ((value.family ?? value.uid) !== this.#uid) continue;
      if (!value.isEmptied) return true;
      if (value.uid === this.#uid) this.#rootName = value.vm;
    }
    return false;
  }
}
