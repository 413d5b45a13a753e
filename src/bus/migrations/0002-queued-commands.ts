// Version 1 kept commands in streams of their own, and ordered them with messages by the time at which each was stored.
// This step works that order out once, and records it in each queued command.
import { VmCommand } from '../../../schemas/commands.js';
import { decodeJson, parseStored } from '../../../schemas/parse.js';
import { isAfter, START } from '../../../schemas/position.js';
import { StoredControlEntry } from '../../../schemas/records.js';
import type { Bus } from '../bus.js';
import { append, causeOf, deleteMessage, eachMessage, encodeJson, type Message } from '../messages.js';
import { STREAM } from '../streams.js';
import { PREFIX, subjects } from '../subjects.js';
import { vmTable } from '../table.js';

/** An entry is written anew before the old one goes. If a crash leaves both, the owner applies one. */
export async function orderQueuedCommands(bus: Bus): Promise<void> {
  for await (const stored of eachMessage(bus, STREAM.control, `${PREFIX.control}*`)) {
    const entry = orNothing(() => parseStored(StoredControlEntry, stored.data, 'control entry'));
    if (!entry || entry.cause.afterSeq !== undefined) continue;
    const vm = stored.subject.slice(PREFIX.control.length);
    const applied = (await vmTable(bus).get(vm))?.value.control ?? START;
    if (isAfter(entry.cause.position, applied)) await requeue(bus, vm, entry);
    await deleteMessage(bus, STREAM.control, stored.position.seq);
  }
  // What is not a VM's command, or not a valid one, stays for a host to answer.
  for await (const stored of eachMessage(bus, STREAM.commands, '*.*')) {
    const { hasInvalidId, ...cause } = causeOf(stored);
    const command = hasInvalidId ? undefined : vmCommandOf(stored);
    if (!command) continue;
    await requeue(bus, command.body.vm, { format: 1, cause, command });
    await deleteMessage(bus, STREAM.commands, stored.position.seq);
  }
}

async function requeue(bus: Bus, vm: string, entry: StoredControlEntry): Promise<void> {
  let afterSeq = 0;
  for await (const { position } of eachMessage(bus, STREAM.inbox, subjects.inbox(vm))) {
    if (position.timeUs > entry.cause.position.timeUs) break;
    afterSeq = position.seq;
  }
  await append(bus, subjects.control(vm), encodeJson({ ...entry, cause: { ...entry.cause, afterSeq } }), []);
}

function vmCommandOf({ subject, data }: Message): VmCommand | undefined {
  return orNothing(() => VmCommand.parse({ subject, body: decodeJson(data, 'command') }));
}

function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
