// The addresses inside a VM's network namespace. They are the same for every VM, so a restore or a fork changes nothing
// in the guest. The block 192.0.0.0/24 is never routed, so they hide no real network. The guest repeats them in
// init/boot/network.c and in its resolv.conf.

export const GUEST = { tap: 'guest', address: '192.0.0.2', mac: '06:00:c0:00:00:02' } as const;
export const GATEWAY = { address: '192.0.0.1', range: '192.0.0.1/29', mac: '06:00:c0:00:00:01' } as const;
/** slirp4netns answers DNS at the third address after its range's first. */
export const UPLINK = { tap: 'uplink', range: '192.0.0.128/25', dns: '192.0.0.131' } as const;
/** The egress proxy's DNS answer for a name that it will look up only when the guest connects. See RFC 7600. */
export const STAND_IN_ADDRESS = '192.0.0.8';
