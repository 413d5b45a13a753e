// A family's effects stay for as long as a VM of it lives, or can still be made from one of its snapshots.
import { hasCode } from '../../schemas/errors.js';
import { parseStored } from '../../schemas/parse.js';
import { ControlEntry, type SnapshotRecord } from '../../schemas/records.js';
import type { Bus } from '../../src/bus/bus.js';
import { effectTable } from '../../src/bus/effects.js';
import { indexedForks } from '../../src/bus/forks.js';
import { eachMessage } from '../../src/bus/messages.js';
import { STREAM } from '../../src/bus/streams.js';
import { PREFIX } from '../../src/bus/subjects.js';
import { snapshotTable, vmTable } from '../../src/bus/table.js';
import { liveVm } from '../../src/lifecycle/change.js';

/** A VM by name and uid, as a snapshot's record has it. */
type Member = Pick<SnapshotRecord, 'vm' | 'uid' | 'family'>;

/**
 * Call after the record of a VM or a snapshot says that it is deleted. A family without effects costs one read.
 * The records of all snapshots are read only for a family with effects in which no living VM is found.
 */
export async function freeFamilyIfGone(bus: Bus, member: Member): Promise<void> {
  const effects = effectTable(bus, member, 'family');
  if ((await effects.entries().next()).done || !(await new Family(bus, member).isGone())) return;
  for await (const { revision } of effects.entries()) await effects.remove(revision);
}

function readCommand(data: Uint8Array): ControlEntry['command'] | undefined {
  try {
    return parseStored(ControlEntry, data, 'control entry').command;
  } catch (error) {
    if (!hasCode(error, 'internal', 'incompatible')) throw error;
    return undefined;
  }
}

class Family {
  readonly #bus: Bus;
  readonly #uid: string;
  /** The name of the VM that it began with, which is in no index. */
  #founder: string | undefined;
  readonly #deletedSnapshots = new Set<string>();
  #snapshotsRead = 0;

  constructor(bus: Bus, { vm, uid, family = uid }: Member) {
    this.#bus = bus;
    this.#uid = family;
    if (uid === family) this.#founder = vm;
  }

  /** A snapshot can become a create, a create a VM, and a VM a snapshot. They are looked for in that order. */
  async isGone(): Promise<boolean> {
    if ((await this.#hasFork()) || (this.#founder !== undefined && (await this.#hasFounder()))) return false;
    if ((await this.#hasSnapshot()) || (await this.#hasQueuedCreate())) return false;
    return !((await this.#hasFork()) || (await this.#hasFounder()) || (await this.#hasSnapshot()));
  }

  async #hasFork(): Promise<boolean> {
    for await (const { state, parent } of indexedForks(this.#bus, this.#uid)) {
      if (state !== 'deleted') return true;
      if (parent.uid === this.#uid) this.#founder = parent.vm;
    }
    return false;
  }

  async #hasFounder(): Promise<boolean> {
    const records = vmTable(this.#bus);
    if (this.#founder !== undefined) {
      const found = await records.get(this.#founder);
      return found !== undefined && liveVm(found.value)?.uid === this.#uid;
    }
    for await (const { value } of records.entries()) if (liveVm(value)?.uid === this.#uid) return true;
    return false;
  }

  /** A second call reads only what has changed. */
  async #hasSnapshot(): Promise<boolean> {
    for await (const { value, revision } of snapshotTable(this.#bus).entries(this.#snapshotsRead)) {
      this.#snapshotsRead = revision;
      if ((value.family ?? value.uid) !== this.#uid) continue;
      if (!value.deletedBy) return true;
      this.#deletedSnapshots.add(value.name);
      if (value.uid === this.#uid) this.#founder = value.vm;
    }
    return false;
  }

  /** A create that was sent before a snapshot's delete still finds the snapshot. */
  async #hasQueuedCreate(): Promise<boolean> {
    for await (const { data } of eachMessage(this.#bus, STREAM.control, `${PREFIX.control}*`)) {
      // An entry that cannot be read is for its own VM's owner to refuse.
      const command = readCommand(data);
      if (command?.subject === 'vm.create' && this.#deletedSnapshots.has(command.body.snapshot ?? ''))
        return true;
    }
    return false;
  }
}
