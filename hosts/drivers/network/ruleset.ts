import { isWithin, NEVER_OPEN, rangeOf } from '../../../schemas/network.js';
import { GUEST, UPLINK } from './addresses.js';

/** Open only to an entry that lies within one of them. The last is the machine agent of Azure. */
const PRIVATE = [
  ...['10.0.0.0/8', '100.64.0.0/10', '169.254.0.0/16', '172.16.0.0/12', '192.168.0.0/16', '198.18.0.0/15'],
  '168.63.129.16',
];

/** A VM's allow-list, and what it must be kept from on this host. */
export interface Firewall {
  entries: string[];
  /** The host's own addresses and ranges. */
  own: string[];
  bus: { address: string; port: number }[];
}

/** For nft, in the VM's namespace. It replaces the rules before it in one step. The first rule that matches decides. */
export function rulesetOf({ entries, own, bus }: Firewall): string {
  const ranges = entries.filter((entry) => entry !== 'public' && entry !== 'dns');
  const isPublic = entries.includes('public');
  const to = (targets: string[], verdict: string): string[] =>
    [...new Set(targets)].map((target) => `ip daddr ${target} ${verdict}`);
  const outbound = [
    `ip saddr != ${GUEST.address} drop`,
    ...(isPublic || entries.includes('dns')
      ? ['udp', 'tcp'].map((protocol) => `ip daddr ${UPLINK.dns} ${protocol} dport 53 accept`)
      : []),
    ...to(NEVER_OPEN, 'goto refuse'),
    ...bus.map(({ address, port }) => `ip daddr ${address} tcp dport ${port} goto refuse`),
    ...to(ranges.filter(isOneAddress), 'accept'),
    ...to([...own, ...bus.map(({ address }) => address)], 'goto refuse'),
    ...to(
      ranges.filter((range) => PRIVATE.some((closed) => isWithin(range, closed))),
      'accept',
    ),
    ...to(PRIVATE, 'goto refuse'),
    ...(isPublic ? ['accept'] : [...to(ranges, 'accept'), 'goto refuse']),
  ];
  return `flush ruleset
table ip torpor {
  chain refuse {
    meta l4proto tcp reject with tcp reset
    reject with icmp type admin-prohibited
  }
  chain outbound {
    ${outbound.join('\n    ')}
  }
  chain forward {
    type filter hook forward priority 0; policy drop;
    iifname "${GUEST.tap}" goto outbound
    ct state established,related accept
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
