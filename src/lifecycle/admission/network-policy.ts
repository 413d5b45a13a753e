// Compares network policies by what they open, and decides how far a token may change one.
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { Configured, Provenance } from '../../../schemas/records/provenance.js';
import type { VmData } from '../../../schemas/records/vm.js';
import { covers, portsOf } from '../../../schemas/values/host-names.js';
import {
  entriesOf,
  isOneAddress,
  isRange,
  isWithin,
  namesOf,
  type Network,
  NEVER_OPEN,
  opensDns,
  PRIVATE_RANGES,
  rangeOf,
} from '../../../schemas/values/network.js';
import type { Origin } from '../origin.js';

/** Records who set `network` last. `caller` is a token that is not an admin, or undefined for the operator. */
export function narrowingAfter(before: Configured, caller: string | undefined): Provenance['narrowing'] {
  if (caller === undefined) return undefined;
  return { by: caller, from: widestFor(before, caller), granted: grantedNetwork(before) };
}

export function grantedNetwork({ options, narrowing }: Configured): Network {
  return narrowing?.granted ?? options.network;
}

/**
 * Refuses a `network` that is wider than the token may set. `guarded` has the addresses of the host and the bus, which
 * only an entry for that one address opens.
 */
export function assertMaySet(before: Configured, caller: string, network: Network, guarded: string[]): void {
  const widest = widestFor(before, caller);
  const allowed = withoutGuarded(network, widest, guarded);
  const entry = entriesOf(network).find(
    (wanted) => !allowed.includes(wanted) || !isNoWider([wanted], widest),
  );
  if (entry === undefined) return;
  throw new TorporError(
    'forbidden',
    `The token ${caller} may not open "${entry}", because the network policy that it was given is ${JSON.stringify(widest)}. Stay within that policy, or ask an admin to widen it.`,
  );
}

/** `network` is the policy that the VM would have after the upgrade. */
export function assertMayUpgrade(
  before: Configured,
  caller: string,
  network: Network,
  guarded: string[],
): void {
  const widest = widestFor(before, caller);
  const opensNoGuarded = withoutGuarded(network, widest, guarded).length === entriesOf(network).length;
  if (opensNoGuarded && isNoWider(network, widest)) return;
  throw new TorporError(
    'forbidden',
    `The token ${caller} may not use that template, because it would widen the network policy from ${JSON.stringify(widest)} to ${JSON.stringify(network)}. Also set "network" to keep the present policy, or ask an admin to upgrade the VM.`,
  );
}

/**
 * Checks a rollback or a promotion. Another VM's snapshot goes on under this VM's policy, and one of the VM's own
 * earlier snapshots brings its policy back with it.
 */
export function assertMayRestore(vm: VmData, origin: Origin, caller: string): void {
  if (origin.takenFrom === vm.uid) return;
  const isOwn = origin.takenFrom === undefined;
  const allowed = widestFor(isOwn ? vm : origin, caller);
  const network = isOwn ? origin.options.network : widestFor(vm, caller);
  if (isNoWider(network, allowed)) return;
  throw new TorporError(
    'forbidden',
    `The token ${caller} may not continue from that snapshot, because it would widen a network policy from ${JSON.stringify(allowed)} to ${JSON.stringify(network)}. Ask an admin to do it.`,
  );
}

/** The entries of `network`, less those that name a guarded address which `granted` does not name. */
export function withoutGuarded(network: Network, granted: Network, guarded: string[]): string[] {
  const grantedAddresses = rangesOf(granted).filter(isOneAddress);
  const isGuarded = (entry: string): boolean =>
    isRange(entry) && isOneAddress(entry) && guarded.some((range) => isWithin(entry, range));
  return entriesOf(network).filter(
    (entry) => !isGuarded(entry) || grantedAddresses.some((own) => isWithin(entry, own)),
  );
}

/** A policy that opens only what both do. */
export function narrowerOf(a: Network, b: Network): Network {
  if (isNoWider(a, b)) return a;
  if (isNoWider(b, a)) return b;
  const shared = [...new Set([...entriesOf(a), ...entriesOf(b), 'dns'])].filter(
    (entry) => isNoWider([entry], a) && isNoWider([entry], b),
  );
  return shared.length === 0 ? 'none' : shared.slice(0, LIMITS.networkEntries);
}

/** The widest policy that this token may set. A token can undo its own narrowing, but not another's. */
function widestFor({ options, narrowing }: Configured, caller: string): Network {
  return narrowing?.by === caller ? narrowing.from : options.network;
}

/** What a policy opens changes only at the edge of a range, so one address after each edge stands for the rest. */
function isNoWider(inner: Network, outer: Network): boolean {
  if (opensDns(entriesOf(inner)) && !opensDns(entriesOf(outer))) return false;
  // A name can lead to any public address, so only another name or all of those addresses cover it.
  if (!hasNamesOf(inner, outer) && !isNoWider('public', outer)) return false;
  const edges = [...rangesOf(inner), ...rangesOf(outer), ...PRIVATE_RANGES, ...NEVER_OPEN]
    .map(rangeOf)
    .flatMap(({ first, last }) => [first, (last + 1) % 2 ** 32]);
  const innerOpens = opensAddress(inner);
  const outerOpens = opensAddress(outer);
  return edges.every((address) => !innerOpens(address) || outerOpens(address));
}

function hasNamesOf(inner: Network, outer: Network): boolean {
  const allowed = namesOf(entriesOf(outer));
  return namesOf(entriesOf(inner)).every((name) =>
    portsOf(name).every((port) =>
      allowed.some((each) => covers(each, name.host) && portsOf(each).includes(port)),
    ),
  );
}

/** Follows the firewall's rules, in hosts/network/firewall/rules.ts. */
function opensAddress(network: Network): (address: number) => boolean {
  const ranges = rangesOf(network);
  const isNeverOpen = anyOf(NEVER_OPEN);
  const isPrivate = anyOf(PRIVATE_RANGES);
  const isListed = anyOf(ranges);
  const privateRanges = ranges.filter((range) => PRIVATE_RANGES.some((block) => isWithin(range, block)));
  const isListedPrivate = anyOf(privateRanges);
  const isPublic = entriesOf(network).includes('public');
  return (address) =>
    !isNeverOpen(address) && (isPrivate(address) ? isListedPrivate(address) : isPublic || isListed(address));
}

function anyOf(texts: string[]): (address: number) => boolean {
  const ranges = texts.map(rangeOf);
  return (address) => ranges.some(({ first, last }) => first <= address && address <= last);
}

function rangesOf(network: Network): string[] {
  return entriesOf(network).filter(isRange);
}
