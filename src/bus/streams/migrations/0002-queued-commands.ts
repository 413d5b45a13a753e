// Version 1 kept commands in streams of their own, and ordered them with messages by the time at which each was stored.
// This step works that order out once, and records it in each queued command.
import { VmCommand } from '../../../../schemas/commands/table.js';
import { decodeJson, parseStored } from '../../../../schemas/parsing/parse.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { StoredControlEntry } from '../../../../schemas/records/control-entry.js';
import { isAfter, type Position, START } from '../../../../schemas/records/position.js';
import type { Bus } from '../../bus.js';
import { type Stream, streamsOf } from '../../storage/stream.js';
import { causeOf, encodeJson } from '../../stored.js';
import { PREFIX, subjects } from '../subjects.js';

/** An entry is written anew before the old one is deleted. If a crash leaves both, the VM's owner skips the second. */
export async function orderQueuedCommands(bus: Bus): Promise<void> {
  const { control, commands, inbox } = streamsOf(bus);
  const ordered = orderer(inbox);
  const requeue = async (vm: string, entry: StoredControlEntry): Promise<unknown> =>
    control.append(subjects.control(vm), encodeJson({ ...entry, cause: await ordered(vm, entry.cause) }));

  for await (const stored of control.each(`${PREFIX.control}*`)) {
    const entry = orNothing(() => parseStored(StoredControlEntry, stored.data, 'control entry'));
    if (!entry || entry.cause.afterSeq !== undefined) continue;
    const vm = stored.subject.slice(PREFIX.control.length);
    const applied = (await bus.vms.get(vm))?.value.control ?? START;
    if (isAfter(entry.cause.position, applied)) await requeue(vm, entry);
    await control.delete(stored.position.seq);
  }
  // A command that is invalid, or is not for a VM, stays for a host to answer.
  for await (const stored of commands.each('*.*')) {
    const { hasInvalidId, ...cause } = causeOf(stored);
    const { subject, data } = stored;
    const command = orNothing(() => VmCommand.parse({ subject, body: decodeJson(data, 'command') }));
    if (hasInvalidId || !command) continue;
    await requeue(command.body.vm, { format: 1, cause, command });
    await commands.delete(stored.position.seq);
  }
  // An evict that has started still waits for the messages that were sent before it.
  for await (const { value, revision } of bus.vms.entries()) {
    const { name, vm } = value;
    if (!vm?.pending.some(({ kind, cause }) => kind === 'evict' && cause.afterSeq === undefined)) continue;
    const pending = [];
    for (const each of vm.pending) pending.push({ ...each, cause: await ordered(name, each.cause) });
    await bus.vms.put(name, { ...value, vm: { ...vm, pending } }, revision);
  }
}

/** Returns a function that adds a command's order to its cause. It reads each inbox once. */
function orderer(inbox: Stream): (vm: string, cause: Cause) => Promise<Cause> {
  const inboxes = new Map<string, Position[]>();
  return async (vm, cause) => {
    let messages = inboxes.get(vm);
    if (!messages) {
      inboxes.set(vm, (messages = []));
      for await (const { position } of inbox.each(subjects.inbox(vm))) messages.push(position);
    }
    const previous = messages.findLast(({ timeUs }) => timeUs <= cause.position.timeUs);
    return { ...cause, afterSeq: previous?.seq ?? 0 };
  };
}

function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
