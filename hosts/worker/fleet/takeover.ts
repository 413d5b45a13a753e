// Watches the other hosts, and takes up the VMs of those that are gone.
import { isGone } from '../../../schemas/records/hosts.js';
import { dropIfStale, ownedBy } from '../../../src/bus/repositories/owners.js';
import { hostTable } from '../../../src/bus/storage/table.js';
import { Alarm } from '../vm/alarm.js';
import type { Dispatcher } from '../intake/dispatcher.js';
import type { Services } from '../services.js';
import { RENEWALS } from './lease.js';
import type { Peer } from './peers.js';

/** How long a host that has ended stays in the list. */
const LISTED_MS = 3_600_000;
const AT_ONCE = 16;

/** Runs until the host stops serving. */
export async function watchPeers(services: Services, dispatcher: Dispatcher): Promise<void> {
  const { bus, leaseMs, log, peers, stopping } = services;
  const alarm = new Alarm();
  /** For each host, the revision at which it was found to own nothing. */
  const emptied = new Map<string, number>();
  stopping.addEventListener('abort', alarm.ring);
  for (;;) {
    if (stopping.aborted) return;
    alarm.reset();
    try {
      await peers.look();
      await peers.markLost();
      for (const peer of peers.all.filter(({ value }) => isGone(value))) {
        const { id, updatedAt } = peer.value;
        if (emptied.get(id) !== peer.revision && (await takeOver(services, dispatcher, peer)))
          emptied.set(id, peer.revision);
        if (emptied.get(id) !== peer.revision || Date.now() - Date.parse(updatedAt) < LISTED_MS) continue;
        await hostTable(bus).remove(peer.revision);
        emptied.delete(id);
      }
    } catch (error) {
      if (!bus.closed.aborted)
        log.error({ err: error }, 'The other hosts could not be checked, and will be again.');
    }
    await alarm.wait(performance.now() + leaseMs / RENEWALS);
  }
}

/** True if it owned nothing. */
async function takeOver(
  { bus, log, peers }: Services,
  dispatcher: Dispatcher,
  { value: host }: Peer,
): Promise<boolean> {
  if (host.state === 'lost') await peers.tellLost(host);
  const names = await ownedBy(bus, host.id);
  if (names.length === 0) return true;
  log.warn({ host: host.id, vms: names.length }, 'A host is gone, and its VMs are taken over.');
  // Each host begins elsewhere in the list, so that they share the work.
  names.push(...names.splice(0, Math.floor(Math.random() * names.length)));
  const takeUp = async (vm: string): Promise<void> => {
    if (!(await dropIfStale(bus, { host: host.id, vm }, peers.isGone))) await dispatcher.attend(vm);
  };
  while (names.length > 0) await Promise.all(names.splice(0, AT_ONCE).map(takeUp));
  return false;
}
