// Watches the other hosts, and takes over the VMs of those that are gone.
import { setTimeout } from 'node:timers/promises';
import pMap from 'p-map';
import { type HostRecord, isGone } from '../../../schemas/records/hosts.js';
import type { Dispatcher } from '../intake/dispatcher.js';
import type { Services } from '../services.js';
import { RENEWALS } from './lease.js';

/** How long the record of a stopped or lost host stays on the bus, so that users still see it listed. */
const LISTED_MS = 3_600_000;
const CONCURRENCY = 16;

interface TakeoverDeps extends Pick<Services, 'bus' | 'leaseMs' | 'log' | 'peers' | 'stopping'> {
  dispatcher: Pick<Dispatcher, 'ensureOwner'>;
}

/** Runs until the host stops serving. */
export async function watchPeers(deps: TakeoverDeps): Promise<void> {
  const { bus, leaseMs, log, peers, stopping } = deps;
  /** For each host, the revision at which it was found to own nothing. */
  const ownedNothingAt = new Map<string, number>();
  while (!stopping.aborted) {
    try {
      await peers.refresh();
      await peers.markLost();
      for (const { value: host, revision } of peers.all.filter(({ value }) => isGone(value))) {
        const { id, updatedAt } = host;
        if (ownedNothingAt.get(id) !== revision && (await takeOver(deps, host)))
          ownedNothingAt.set(id, revision);
        if (ownedNothingAt.get(id) !== revision || Date.now() - Date.parse(updatedAt) < LISTED_MS) continue;
        await bus.hosts.remove(revision);
        ownedNothingAt.delete(id);
      }
    } catch (error) {
      if (!bus.closed.aborted)
        log.error({ err: error }, 'The other hosts could not be checked, and will be again.');
    }
    await setTimeout(leaseMs / RENEWALS, undefined, { signal: stopping }).catch(() => undefined);
  }
}

/** Finds an owner for each VM of a host that is gone. Returns true if the host had none left. */
async function takeOver(deps: TakeoverDeps, host: HostRecord): Promise<boolean> {
  const { bus, dispatcher, log, peers } = deps;
  if (host.state === 'lost') await peers.publishLost(host);
  const names = await bus.owners.vmsOf(host.id);
  if (names.length === 0) return true;
  log.warn({ host: host.id, vms: names.length }, 'A host is gone, and its VMs are taken over.');
  // Each host begins elsewhere in the list, so that they share the work.
  names.push(...names.splice(0, Math.floor(Math.random() * names.length)));
  const takeOverVm = async (vm: string): Promise<void> => {
    if (!(await bus.owners.dropIfStale(host.id, vm, peers.isGone))) await dispatcher.ensureOwner(vm);
  };
  await pMap(names, takeOverVm, { concurrency: CONCURRENCY });
  return false;
}
