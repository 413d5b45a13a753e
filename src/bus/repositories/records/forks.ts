import { parseStored } from '../../../../schemas/parsing/parse.js';
import { ForkRecord } from '../../../../schemas/records/fork.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import type { Fork } from '../../../../schemas/values/views.js';
import type { Stream } from '../../storage/stream.js';
import { encodeJson, type Message } from '../../stored.js';
import { subjects } from '../../streams/subjects.js';
import type { Vms } from './vms.js';

/**
 * An index of which VM was forked from which. An entry is written before its VM, so it may name a VM that was never
 * created. A deleted VM's entry stays for as long as the VM has descendants.
 */
export class Forks {
  constructor(
    private readonly stream: Stream,
    private readonly vms: Vms,
  ) {}

  async add(family: string, fork: Omit<ForkRecord, 'format'>): Promise<void> {
    const data = encodeJson({ format: 1, ...fork } satisfies ForkRecord);
    await this.stream.append(subjects.forks(family, fork.parent.uid, fork.uid), data, [], fork.uid);
  }

  /** Removes a deleted VM's entry, and those of its deleted ancestors, unless they have other descendants. */
  async drop(vm: VmData): Promise<void> {
    const { family } = vm;
    if (family === undefined) return;
    // After a crash the VM's own entry may be gone, and its parent's not yet.
    for (const first of [vm.uid, vm.parent?.uid]) {
      for (let uid = first; uid !== undefined;) {
        const entry = await this.stream.next(subjects.forks(family, undefined, uid));
        if (!entry || (await this.#hasChildren(family, uid))) break;
        const fork = await this.#read(entry);
        if (fork.state !== 'deleted') break;
        await this.stream.delete(entry.position.seq);
        uid = fork.parent.uid;
      }
    }
  }

  /** Every entry of a family, or only those of the forks of `parent`, whatever has become of their VMs. */
  async *entries(family: string, parent?: string): AsyncGenerator<Fork> {
    for await (const entry of this.stream.each(subjects.forks(family, parent))) yield await this.#read(entry);
  }

  /** The forks that users see, oldest first. A deleted fork is among them only if it has children. */
  async *list(vm: VmData, scope: 'children' | 'family', afterSeq = 0): AsyncGenerator<[seq: number, Fork]> {
    const { uid, family = uid } = vm;
    const filter = subjects.forks(family, scope === 'children' ? uid : undefined);
    for await (const entry of this.stream.each(filter, afterSeq + 1)) {
      const fork = await this.#read(entry);
      if (fork.state !== 'deleted' || (await this.#hasChildren(family, fork.uid)))
        yield [entry.position.seq, fork];
    }
  }

  async #hasChildren(family: string, uid: string): Promise<boolean> {
    return (await this.stream.next(subjects.forks(family, uid))) !== undefined;
  }

  async #read({ data }: Message): Promise<Fork> {
    const { name, uid, parent } = parseStored(ForkRecord, data, 'entry of a fork');
    const vm = await this.vms.find(name);
    return { name, uid, parent, state: vm?.uid === uid ? vm.state : 'deleted' };
  }
}
