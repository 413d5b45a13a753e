// OLD-API
// Who was forked from whom, without a scan of every record. An entry is written before its VM, so the index may
// name one that never came to be. A deleted VM's stays for as long as it has descendants.
import { parseStored } from '../../../schemas/parsing/parse.js';
import { ForkRecord, type VmData } from '../../../schemas/records/vm.js';
import type { Fork } from '../../../schemas/values/views.js';
import type { Bus } from '../bus.js';
import {
  append,
  deleteMessage,
  eachMessage,
  encodeJson,
  type Message,
  nextMessage,
} from '../storage/messages.js';
import { STREAM } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';
import { vmTable } from '../storage/table.js';

export async function indexFork(bus: Bus, family: string, fork: Omit<ForkRecord, 'format'>): Promise<void> {
  const record: ForkRecord = { format: 1, ...fork };
  await append(bus, subjects.forks(family, fork.parent.uid, fork.uid), encodeJson(record), [], fork.uid);
}

/** For a VM whose record says that it is deleted. Deleted ancestors go with their last descendant. */
export async function dropFork(bus: Bus, vm: VmData): Promise<void> {
  const { family } = vm;
  if (family === undefined) return;
  // After a crash its own entry may be gone, and its parent's not yet.
  for (const first of [vm.uid, vm.parent?.uid]) {
    for (let uid = first; uid !== undefined;) {
      const entry = await nextMessage(bus, STREAM.forks, subjects.forks(family, undefined, uid), 0);
      if (!entry || (await hasChildren(bus, family, uid))) break;
      const fork = await readFork(bus, entry);
      if (fork.state !== 'deleted') break;
      await deleteMessage(bus, STREAM.forks, entry.position.seq);
      ({ uid } = fork.parent);
    }
  }
}

/** The entries of a family, or only of the forks of `parent`, whatever has become of their VMs. */
export async function* indexedForks(bus: Bus, family: string, parent?: string): AsyncGenerator<Fork> {
  for await (const entry of eachMessage(bus, STREAM.forks, subjects.forks(family, parent)))
    yield await readFork(bus, entry);
}

/** Oldest first. */
export async function* eachFork(
  bus: Bus,
  { uid, family = uid }: VmData,
  scope: 'children' | 'family',
  afterSeq: number,
): AsyncGenerator<[seq: number, Fork]> {
  const filter = subjects.forks(family, scope === 'children' ? uid : undefined);
  for await (const entry of eachMessage(bus, STREAM.forks, filter, afterSeq + 1)) {
    const fork = await readFork(bus, entry);
    if (fork.state !== 'deleted' || (await hasChildren(bus, family, fork.uid)))
      yield [entry.position.seq, fork];
  }
}

async function hasChildren(bus: Bus, family: string, uid: string): Promise<boolean> {
  return (await nextMessage(bus, STREAM.forks, subjects.forks(family, uid), 0)) !== undefined;
}

async function readFork(bus: Bus, { data }: Message): Promise<Fork> {
  const { name, uid, parent } = parseStored(ForkRecord, data, 'entry of a fork');
  const vm = (await vmTable(bus).get(name))?.value.vm;
  return { name, uid, parent, state: vm?.uid === uid ? vm.state : 'deleted' };
}
