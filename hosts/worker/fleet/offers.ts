// A host that cannot run one of its VMs offers it to other hosts. This file answers such offers, and has the checks of
// whether a host suits a VM, which this host also applies to its own VMs.
import { type ErrorBody, TorporError, toTorporError } from '../../../schemas/errors.js';
import { quote } from '../../../schemas/parsing/parse.js';
import type { Host, HostRequirements } from '../../../schemas/records/hosts.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import type { Services } from '../services.js';

/** How long memory stays reserved for a VM whose offer was accepted. */
const RESERVATION_MS = 10_000;

type RefusalDeps = Pick<Services, 'labels' | 'machines' | 'networks' | 'memory'>;

export function serveOffers(deps: RefusalDeps & Pick<Services, 'bus' | 'hostId' | 'stopping'>): void {
  const { bus, hostId, memory, stopping } = deps;
  bus.live.offer(hostId).serve(({ when, ...needs }) => {
    const refusal = refusalOf(deps, needs);
    const { freeMib, idleMib } = memory.spare;
    // `when` says which memory counts: what is free `now`, also what evicting idle VMs frees `soon`, or, for `ever`,
    // all of it, however long the VM must queue.
    const isAccepted =
      !refusal &&
      !stopping.aborted &&
      needs.memoryMib <= { now: freeMib, soon: freeMib + idleMib, ever: Infinity }[when];
    if (isAccepted) {
      memory.reserveOrQueue(needs.vm, needs.memoryMib);
      setLongTimeout(RESERVATION_MS, () => memory.releaseIfUnclaimed(needs.vm), { keepsProcess: false });
    }
    return Promise.resolve({ ok: true, isTaken: isAccepted, refusal });
  });
}

/** Why this host could not run the VM even with free memory. Undefined if it could. */
export function refusalOf(deps: RefusalDeps, needs: HostRequirements): ErrorBody | undefined {
  const { labels, machines, networks, memory } = deps;
  const refusal = labelOrSizeRefusal({ labels, memoryMib: memory.totalMib }, needs);
  if (refusal) return refusal;
  try {
    networks.assertEnforceable(needs.network);
    if (needs.snapshot) machines.assertCompatible(needs.snapshot);
    return undefined;
  } catch (error) {
    return toTorporError(error).toJSON();
  }
}

/** The checks that need only a host's record, so they can be made for another host too. */
export function labelOrSizeRefusal(
  { labels, memoryMib }: Pick<Host, 'labels' | 'memoryMib'>,
  needs: HostRequirements,
): ErrorBody | undefined {
  const wanted = Object.entries(needs.hostLabels);
  if (wanted.some(([name, value]) => labels[name] !== value)) {
    const text = quote(wanted.map((pair) => pair.join('=')).join());
    const message = `No host that can run it has the labels ${text}. Start one with --label, or change "hostLabels".`;
    return new TorporError('no_host', message).toJSON();
  }
  if (needs.memoryMib <= memoryMib) return undefined;
  const message = `Its machine needs ${needs.memoryMib} MiB, and no host that can run it has that much. Add one, or raise --memory-mib.`;
  return new TorporError('no_room', message).toJSON();
}
