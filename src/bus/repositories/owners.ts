// OLD-API
// Which VMs a host owns, without a scan of every record. An entry is written before the claim and removed
// after the release, so the index may name too many VMs but never too few.
import type { Bus } from '../bus.js';
import { deleteMessage, lastMessage } from '../storage/messages.js';
import { STREAM, subjectsUnder } from '../streams/definitions.js';
import { subjects } from '../streams/subjects.js';
import { vmTable } from '../storage/table.js';

/** Returns the function that removes the entry. */
export async function indexOwner(bus: Bus, host: string, vm: string): Promise<() => Promise<void>> {
  const { seq } = await bus.call(() => bus.js.publish(subjects.owner(host, vm)));
  return () => deleteMessage(bus, STREAM.owners, seq);
}

export function ownedBy(bus: Bus, host: string): Promise<string[]> {
  return subjectsUnder(bus, STREAM.owners, subjects.owned(host));
}

/**
 * Removes the entry of a host that is claiming nothing, unless the record names that host or still could. A claim that
 * the host sent earlier can still arrive, and would succeed if the record has no owner or its owner `isGone`.
 */
export async function dropIfStale(
  bus: Bus,
  { host, vm }: { host: string; vm: string },
  isGone: (host: string) => Promise<boolean>,
): Promise<boolean> {
  const records = vmTable(bus);
  const entry = await lastMessage(bus, STREAM.owners, subjects.owner(host, vm));
  const found = await records.get(vm);
  const owner = found?.value.owner;
  if (owner === host || (owner && (await isGone(owner)))) return false;
  if (!entry) return true;
  // The same record under a new revision refuses such a claim.
  if (found && owner === null && (await records.put(vm, found.value, found.revision)) === undefined)
    return false;
  await deleteMessage(bus, STREAM.owners, entry.position.seq);
  return true;
}
