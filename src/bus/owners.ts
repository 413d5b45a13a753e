// Which VMs a host owns, without a scan of every record. An entry is written before the claim and removed
// after the release, so the index may name too many VMs but never too few.
import type { Bus } from './bus.js';
import { deleteMessage, lastMessage } from './messages.js';
import { STREAM, subjectsUnder } from './streams.js';
import { subjects } from './subjects.js';
import { vmTable } from './table.js';

/** Returns the function that removes the entry. */
export async function indexOwner(bus: Bus, host: string, vm: string): Promise<() => Promise<void>> {
  const { seq } = await bus.call(() => bus.js.publish(subjects.owner(host, vm)));
  return () => deleteMessage(bus, STREAM.owners, seq);
}

export function ownedBy(bus: Bus, host: string): Promise<string[]> {
  return subjectsUnder(bus, STREAM.owners, subjects.owned(host));
}

/** For a host that is claiming nothing: removes its entry unless the record still names it. */
export async function dropIfStale(bus: Bus, host: string, vm: string): Promise<boolean> {
  const entry = await lastMessage(bus, STREAM.owners, subjects.owner(host, vm));
  if ((await vmTable(bus).get(vm))?.value.owner === host) return false;
  if (entry) await deleteMessage(bus, STREAM.owners, entry.position.seq);
  return true;
}
