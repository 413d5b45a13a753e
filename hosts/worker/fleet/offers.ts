// Whether this host can run a VM, for its own actors and for other hosts that ask.
import { after } from '../../../schemas/values/duration.js';
import { type ErrorBody, TorporError, toTorporError } from '../../../schemas/errors.js';
import { type Host, type Needs, Offer, type OfferAnswer } from '../../../schemas/records/hosts.js';
import { quote } from '../../../schemas/parsing/parse.js';
import { serve } from '../../../src/bus/connection/rpc.js';
import { subjects } from '../../../src/bus/streams/subjects.js';
import type { Services } from '../services.js';

/** How long room is kept for a VM that is on its way. */
const PROMISE_MS = 10_000;

export function serveOffers(services: Services): void {
  const { bus, hostId, room, stopping } = services;
  serve(bus, subjects.offer(hostId), Offer, ({ when, ...needs }): Promise<OfferAnswer> => {
    const refusal = refusalOf(services, needs);
    const { freeMib, idleMib } = room.spare;
    const isTaken =
      !refusal &&
      !stopping.aborted &&
      needs.memoryMib <= { now: freeMib, soon: freeMib + idleMib, ever: Infinity }[when];
    if (isTaken) {
      room.ask(needs.vm, needs.memoryMib);
      after(PROMISE_MS, () => room.withdraw(needs.vm), { keepsProcess: false });
    }
    return Promise.resolve({ ok: true, isTaken, refusal });
  });
}

/** Why it could not run here even with room. */
export function refusalOf(
  { labels, machines, networks, room }: Services,
  needs: Needs,
): ErrorBody | undefined {
  const unfit = misfit({ labels, memoryMib: room.totalMib }, needs);
  if (unfit) return unfit;
  try {
    networks.assertEnforceable(needs.network);
    if (needs.snapshot) machines.assertCompatible(needs.snapshot);
    return undefined;
  } catch (error) {
    return toTorporError(error).toJSON();
  }
}

/** The part of a refusal that a host's record is enough for. */
export function misfit(
  { labels, memoryMib }: Pick<Host, 'labels' | 'memoryMib'>,
  needs: Needs,
): ErrorBody | undefined {
  const wanted = Object.entries(needs.hostLabels);
  if (wanted.some(([name, value]) => labels[name] !== value)) {
    const text = quote(wanted.map((pair) => pair.join('=')).join());
    return new TorporError(
      'no_host',
      `No host that can run it has the labels ${text}. Start one with --label, or change "hostLabels".`,
    ).toJSON();
  }
  if (needs.memoryMib <= memoryMib) return undefined;
  return new TorporError(
    'no_room',
    `Its machine needs ${needs.memoryMib} MiB, and no host that can run it has that much. Add one, or raise --memory-mib.`,
  ).toJSON();
}
