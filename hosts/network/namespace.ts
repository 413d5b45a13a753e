// Each VMM runs in a network namespace of its own, which ends with it. Nothing on the host's network is changed.
import { TorporError } from '../../schemas/errors.js';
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

/** An ordinary user's namespace comes with the right to change its firewall, which no program in it may keep. */
export const DROP_CAPABILITIES = ['setpriv', '--bounding-set=-all', '--inh-caps=-all', '--no-new-privs'];
/** Child processes get the VM's network namespace as descriptor 3, and its user namespace as descriptor 4. */
export const NET_PATH = '/proc/self/fd/3';
/** The nsenter options that give an ordinary user the capabilities that it has in the VM's namespace. */
export const AS_OWNER = ['--user=/proc/self/fd/4', '--preserve-credentials'];

/** Wraps `command` to run, under the same process id, in a new namespace with a tap device that `uid` may open. */
export function inNamespace(command: string[], uid = 0): string[] {
  const setUp = ['--net', 'sh', '-ec', SET_UP, String(uid)];
  if (isRoot()) return [unshareProgram(), ...setUp, ...command];
  return [unshareProgram(), '--map-root-user', ...setUp, ...DROP_CAPABILITIES, ...command];
}

/** The start of a command that runs in the namespace of those two descriptors. */
export function enterNamespace(): string[] {
  return ['nsenter', ...(isRoot() ? [] : AS_OWNER), `--net=${NET_PATH}`];
}

export function setupError(reason: string): TorporError {
  return new TorporError('machine_failed', `The VM's network could not be set up: ${reason}.`);
}
