// Turns a VM's network policy into the text of an nftables ruleset. It does no I/O.
import { isWithin, NEVER_OPEN, PRIVATE_RANGES, rangeOf } from '../../../schemas/values/network.js';
import { GUEST, UPLINK } from '../addresses.js';

/** A VM's allow-list (`entries`), and the addresses that this host must keep the VM away from. */
export interface Firewall {
  entries: string[];
  /** The host's own addresses and ranges. */
  own: string[];
  /** The NATS servers. If a server's address is not known, its port is closed on every address. */
  bus: { address: string | undefined; port: number }[];
}

interface Rule {
  range?: string | undefined;
  service?: [protocol: string, port: number];
  isOpen: boolean;
}

/** The first rule that matches a packet decides. */
function rulesOf({ entries, own, bus }: Firewall): Rule[] {
  const ranges = entries.filter((entry) => entry !== 'public' && entry !== 'dns');
  const isPublic = entries.includes('public');
  const open = (range: string): Rule => ({ range, isOpen: true });
  const closed = (range: string): Rule => ({ range, isOpen: false });
  const resolver = ['udp', 'tcp'].map((protocol): Rule => ({ ...open(UPLINK.dns), service: [protocol, 53] }));
  return [
    ...(isPublic || entries.includes('dns') ? resolver : []),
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
    { isOpen: isPublic },
  ];
}

/** `side` says which address of a packet is not the guest's: the destination (`d`) or the source (`s`). */
function chainOf(rules: Rule[], side: 'd' | 's', refusal: string): string {
  const lines = rules.map(({ range, service, isOpen }) =>
    [
      range && `ip ${side}addr ${range}`,
      service && `${service[0]} ${side}port ${service[1]}`,
      isOpen ? 'accept' : refusal,
    ]
      .filter(Boolean)
      .join(' '),
  );
  return [...new Set(lines)].join('\n    ');
}

/** Returns the input for `nft -f` in the VM's namespace. It replaces the earlier rules atomically. */
export function rulesetOf(firewall: Firewall): string {
  const rules = rulesOf(firewall);
  return `flush ruleset
table ip torpor {
  chain refuse {
    meta l4proto tcp reject with tcp reset
    reject with icmp type admin-prohibited
  }
  chain outbound {
    ip saddr != ${GUEST.address} drop
    ${chainOf(rules, 'd', 'goto refuse')}
  }
  chain inbound {
    ${chainOf(rules, 's', 'drop')}
  }
  chain forward {
    type filter hook forward priority 0; policy drop;
    iifname "${GUEST.tap}" goto outbound
    ct state related accept
    ct state established goto inbound
  }
  chain input {
    type filter hook input priority 0; policy drop;
    iifname "${GUEST.tap}" goto refuse
  }
  chain output {
    type filter hook output priority 0; policy drop;
    oifname "${GUEST.tap}" accept
  }
  chain postrouting {
    type nat hook postrouting priority 100;
    oifname "${UPLINK.tap}" masquerade
  }
}
`;
}

function isOneAddress(range: string): boolean {
  const { first, last } = rangeOf(range);
  return first === last;
}
