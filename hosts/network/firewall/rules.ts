// Turns a VM's network policy into an ordered list of rules for addresses. The firewall and the egress proxy both follow it.
import {
  isOneAddress,
  isRange,
  isWithin,
  NEVER_OPEN,
  PRIVATE_RANGES,
} from '../../../schemas/values/network.js';

/** A VM's allow-list (`entries`), and the addresses that this host must keep the VM away from. */
export interface Firewall {
  entries: string[];
  /** The host's own addresses and ranges. */
  own: string[];
  /** The NATS servers. If a server's address is not known, its port is closed on every address. */
  bus: { address: string | undefined; port: number }[];
}

export interface Rule {
  range?: string | undefined;
  service?: [protocol: string, port: number];
  isOpen: boolean;
}

/** The first rule that matches a packet decides. The resolver is not among them. */
export function rulesOf({ entries, own, bus }: Firewall): Rule[] {
  const ranges = entries.filter(isRange);
  const open = (range: string): Rule => ({ range, isOpen: true });
  const closed = (range: string): Rule => ({ range, isOpen: false });
  return [
    ...NEVER_OPEN.map(closed),
    // A bus on this host may listen on all of its addresses.
    ...bus.flatMap(({ address, port }) =>
      [address, ...own].map((range): Rule => ({ range, service: ['tcp', port], isOpen: false })),
    ),
    // Only an entry for a single address can open the host or a bus server, as the next line closes them to ranges.
    ...ranges.filter(isOneAddress).map(open),
    ...[...own, ...bus.flatMap(({ address }) => address ?? [])].map(closed),
    // A range opens private addresses only if it lies within a private block, so 0.0.0.0/0 opens none.
    ...ranges.filter((range) => PRIVATE_RANGES.some((block) => isWithin(range, block))).map(open),
    ...PRIVATE_RANGES.map(closed),
    ...ranges.map(open),
    { isOpen: entries.includes('public') },
  ];
}

/** An allowed name may lead to any public address, and to whatever else the policy's ranges open. */
export function rulesForNamesOf(firewall: Firewall): Rule[] {
  return rulesOf({ ...firewall, entries: [...firewall.entries, 'public'] });
}
