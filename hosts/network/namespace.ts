// Each VMM runs in a network namespace of its own, which ends with it. Nothing on the host's network is changed.
import { isRoot, unshareProgram } from '../programs/user-namespace.js';
import { GATEWAY, GUEST } from './addresses.js';

/** The last route leads nowhere. It takes packets as far as the rules, which refuse them at once. */
const SET_UP = `
[ ! -e /proc/sys/net/ipv6 ] || echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
echo 1 > /proc/sys/net/ipv4/ip_forward
echo 0 > /proc/sys/net/ipv4/icmp_ratelimit
ip -batch - <<END
tuntap add ${GUEST.tap} mode tap user $0
link set ${GUEST.tap} address ${GATEWAY.mac} up
address add ${GATEWAY.range} dev ${GUEST.tap}
link set lo up
route add default dev lo metric 1000
END
exec "$@"`;

/** The command that runs `command`, under the same process id, in a new namespace with a tap that `uid` may open. */
export function inNamespace(command: string[], uid = 0): string[] {
  // An ordinary user's namespace comes with the right to change its rules, which the VMM must not keep.
  const [user, powerless] = isRoot()
    ? [[], []]
    : [['--map-root-user'], ['setpriv', '--bounding-set=-all', '--inh-caps=-all', '--no-new-privs']];
  return [unshareProgram(), ...user, '--net', 'sh', '-ec', SET_UP, String(uid), ...powerless, ...command];
}
