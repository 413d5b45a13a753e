// Each VMM runs in a network namespace of its own, which ends with it. Nothing on the host's network is changed.
import { isRoot, unshareProgram } from '../programs/user-namespace.js';
import { GATEWAY, GUEST } from './addresses.js';

/**
 * The shell script that prepares a new namespace, with the tap device's owner as $0, and then runs its arguments.
 * The default route leads nowhere. It only takes packets as far as the firewall, which refuses them at once.
 */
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

/** Wraps `command` to run, under the same process id, in a new namespace with a tap device that `uid` may open. */
export function inNamespace(command: string[], uid = 0): string[] {
  const setUp = ['--net', 'sh', '-ec', SET_UP, String(uid)];
  if (isRoot()) return [unshareProgram(), ...setUp, ...command];
  // An ordinary user's namespace comes with the right to change its firewall, which the VMM must not keep.
  const dropCapabilities = ['setpriv', '--bounding-set=-all', '--inh-caps=-all', '--no-new-privs'];
  return [unshareProgram(), '--map-root-user', ...setUp, ...dropCapabilities, ...command];
}
