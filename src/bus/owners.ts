// Which VMs a host owns, without a scan of every record. An entry is written before the claim and removed
// after the release, so the index may name too many VMs but never too few.
import type { Bus } from './bus.js';
import { deleteMessage } from './messages.js';
import { STREAM, subjectsUnder } from './streams.js';
import { subjects } from './subjects.js';

/** Returns the function that removes the entry. */
export async function indexOwner(bus: Bus, host: string, vm: string): Promise<() => Promise<void>> {
  const { seq } = await bus.call(() => bus.js.publish(subjects.owner(host, vm)));
  return () => deleteMessage(bus, STREAM.owners, seq);
}

export function ownedBy(bus: Bus, host: string): Promise<string[]> {
  return subjectsUnder(bus, STREAM.owners, subjects.owned(host));
}
