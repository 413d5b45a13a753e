// Turns a VM's network policy into the text of an nftables ruleset. It does no I/O.
import { portsOf, WEB_PORTS } from '../../../schemas/values/host-names.js';
import { namesOf, opensDns } from '../../../schemas/values/network.js';
import { GUEST, STAND_IN_ADDRESS, UPLINK } from '../addresses.js';
import { type Firewall, type Rule, rulesForNamesOf, rulesOf } from './rules.js';

/** What the operator allows each VM, whatever its policy. */
export interface NetworkLimits {
  /** Megabits a second, in each direction. */
  mbps: number;
  /** Open TCP connections. A VM may have as many flows of other protocols. */
  connections: number;
}

export const DEFAULT_NETWORK_LIMITS: NetworkLimits = { mbps: 1000, connections: 2048 };
const DNS_QUERIES_A_SECOND = 500;

/** The VM's egress proxy, if one runs. */
export interface ProxyRules {
  uid: number;
  /** The ports of the hosts that have bound secrets. */
  boundPorts: number[];
}

const RESOLVER = ['udp', 'tcp'].map((protocol): Rule => ({
  range: UPLINK.dns,
  service: [protocol, 53],
  isOpen: true,
}));

/** Returns the input for `nft -f` in the VM's namespace. It replaces the earlier rules atomically. */
export function rulesetOf(firewall: Firewall, limits = DEFAULT_NETWORK_LIMITS, proxy?: ProxyRules): string {
  const rules = [...(opensDns(firewall.entries) ? RESOLVER : []), ...rulesOf(firewall)];
  const overRate = `limit rate over ${limits.mbps * 125_000} bytes/second drop`;
  return `flush ruleset
table ip torpor {
  chain refuse {
    meta l4proto tcp reject with tcp reset
    reject with icmp type admin-prohibited
  }
  chain from_guest {
    type filter hook prerouting priority -300;
    iifname "${GUEST.tap}" ${overRate}
    iifname "${GUEST.tap}" ip daddr ${UPLINK.dns} limit rate over ${DNS_QUERIES_A_SECOND}/second burst ${DNS_QUERIES_A_SECOND} packets drop
  }
  chain to_guest {
    type filter hook postrouting priority 0;
    oifname "${GUEST.tap}" ${overRate}
  }
  chain count_flows {
    meta l4proto tcp ct count over ${limits.connections} goto refuse
    meta l4proto tcp return
    ct original ip daddr ${UPLINK.dns} return
    ct count over ${limits.connections} goto refuse
  }
  chain outbound {
    ip saddr != ${GUEST.address} drop
    ${chainOf(rules, 'd', 'accept', 'goto refuse')}
  }
  chain inbound {
    ${chainOf(rules, 's', 'accept', 'drop')}
  }
  chain forward {
    type filter hook forward priority 0; policy drop;
    iifname "${GUEST.tap}" ct state new jump count_flows
    iifname "${GUEST.tap}" goto outbound
    ct state related accept
    ct state established goto inbound
  }
  chain input {
    type filter hook input priority 0; policy drop;
    ${proxy ? 'jump to_proxy' : ''}
    iifname "${GUEST.tap}" goto refuse
  }
  chain output {
    type filter hook output priority 0; policy drop;
    oifname "${GUEST.tap}" accept
    ${proxy ? 'goto from_proxy' : ''}
  }
  chain postrouting {
    type nat hook postrouting priority 100;
    oifname "${UPLINK.tap}" masquerade
  }
${proxy ? proxyChains(firewall, proxy) : ''}}
`;
}

/**
 * The proxy gets every connection to the port of a bound secret, and those to the port of a name whose address is
 * closed. Node cannot ask where a redirected connection was going, so `show_destination` makes that its source address.
 * The proxy's own connections pass the address rules once more.
 */
function proxyChains(firewall: Firewall, { uid, boundPorts }: ProxyRules): string {
  const names = namesOf(firewall.entries);
  const namedPorts = names.length > 0 ? [...WEB_PORTS, ...names.flatMap(portsOf)] : [];
  const onPorts = (ports: number[], action: string): string =>
    ports.length > 0 ? `tcp dport { ${[...new Set(ports)].join(', ')} } ${action}` : '';
  const answersDns = names.length > 0 && !opensDns(firewall.entries);
  return `  chain divert_closed {
    ${chainOf(rulesOf(firewall), 'd', 'accept', 'redirect')}
  }
  chain divert {
    type nat hook prerouting priority -100;
    iifname != "${GUEST.tap}" accept
    ip saddr != ${GUEST.address} accept
    ${answersDns ? `ip daddr ${UPLINK.dns} udp dport 53 redirect` : ''}
    ip daddr ${UPLINK.range} accept
    ${onPorts(boundPorts, 'redirect')}
    ${onPorts(namedPorts, 'goto divert_closed')}
    ip daddr ${STAND_IN_ADDRESS} ${onPorts(WEB_PORTS, 'redirect')}
  }
  chain show_destination {
    type nat hook input priority 100;
    meta l4proto tcp ct status dnat snat to ct original ip daddr
  }
  chain to_proxy {
    iifname "${GUEST.tap}" ct status dnat ct state new jump count_flows
    iifname "${GUEST.tap}" ct status dnat accept
    iifname "${UPLINK.tap}" ct state established,related accept
  }
  chain from_proxy {
    ct state established,related accept
    meta skuid != ${uid} drop
    ${chainOf([...RESOLVER, ...rulesForNamesOf(firewall)], 'd', 'accept', 'drop')}
  }
`;
}

/** `side` says which address of a packet is not the guest's: the destination (`d`) or the source (`s`). */
function chainOf(rules: Rule[], side: 'd' | 's', ifOpen: string, ifClosed: string): string {
  const lines = rules.map(({ range, service, isOpen }) =>
    [
      range && `ip ${side}addr ${range}`,
      service && `${service[0]} ${side}port ${service[1]}`,
      isOpen ? ifOpen : ifClosed,
    ]
      .filter(Boolean)
      .join(' '),
  );
  return [...new Set(lines)].join('\n    ');
}
