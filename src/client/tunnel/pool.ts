// The tunnels of one connection to the bus. All handles share one tunnel for each VM, sender, principal and link.
import { TorporError } from '../../../schemas/errors.js';
import { Traceparent } from '../../../schemas/values/names.js';
import type { Bus } from '../../bus/bus.js';
import type { VmContext } from '../calls/vm-context.js';
import { Tunnel } from './tunnel.js';

/** Ends the calls of a client that its own program has closed. */
export class ClosedClientError extends TorporError {}

/** By the NATS connection, which a gateway's senders share. */
const pools = new WeakMap<Bus['nc'], Map<string, Tunnel>>();

/** `traceparent` goes into the events of a tunnel that this call makes. */
export function tunnelFor(context: VmContext, traceparent: string | undefined): Tunnel {
  const { bus, name: vm, link } = context;
  const principal = context.principal ?? bus.user?.slice(0, 128);
  const pool = pools.get(bus.nc) ?? createPool(bus);
  const key = JSON.stringify([vm, bus.sender, principal, link]);
  let tunnel = pool.get(key);
  if (!tunnel) {
    const onEnd = (): void => void pool.delete(key);
    const trace = Traceparent.safeParse(traceparent).data;
    tunnel = new Tunnel({ bus, vm, principal, link, traceparent: trace, onEnd });
    pool.set(key, tunnel);
  }
  return tunnel;
}

/** Ends every call in progress. It takes at most about a second, even if no host answers. */
export async function closeTunnels(bus: Bus): Promise<void> {
  const reason = new ClosedClientError('bus_unavailable', 'The connection to the bus was closed.');
  await Promise.all([...(pools.get(bus.nc)?.values() ?? [])].map((tunnel) => tunnel.close(reason)));
}

function createPool(bus: Bus): Map<string, Tunnel> {
  const pool = new Map<string, Tunnel>();
  pools.set(bus.nc, pool);
  bus.on('reconnect', () => pool.forEach((tunnel) => tunnel.resume()));
  bus.closed.addEventListener('abort', () => void closeTunnels(bus));
  return pool;
}
