// How tunnels enter and leave a record. No call through a tunnel has a transition of its own.
import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import type { OpenTunnel, TunnelEnding } from '../../../schemas/records/tunnel.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { Change } from './change.js';
import { change } from './make-change.js';

type Opening = Pick<OpenTunnel, 'id' | 'principal' | 'traceparent' | 'sender' | 'link'>;

/** Throws `queue_full` if the VM has too many tunnels. */
export function tunnelOpened(name: string, vm: VmData, opening: Opening): Change {
  const { id, principal, traceparent, sender, link } = opening;
  const { uid, generation, tunnels = [] } = vm;
  if (tunnels.length >= LIMITS.tunnels) {
    const message = `${name} has ${LIMITS.tunnels} open tunnels, which is the limit. Close a client that uses it, or share one client.`;
    throw new TorporError('queue_full', message);
  }
  if (link !== undefined && tunnels.filter((tunnel) => tunnel.link).length >= LIMITS.linkTunnels) {
    const message = `${LIMITS.linkTunnels} links to ${name} are in use, which is the limit. Have visitors share a link.`;
    throw new TorporError('queue_full', message);
  }
  const counts = { calls: {}, bytesIn: 0, bytesOut: 0 };
  const unused = { counts, uncounted: { client: 0, guest: 0 }, isHeld: false, isChanging: false };
  return change({
    vm: { tunnels: [...tunnels, { id, principal, traceparent, sender, link, ...unused }] },
    events: [
      { kind: 'tunnel.opened', data: { uid, id, principal, generation }, cause: { id, traceparent, sender } },
    ],
  });
}

/** A tunnel is about to make its first change since the local snapshot. That costs what the start of an exec does. */
export function tunnelChanging(vm: VmData, tunnel: OpenTunnel): Change {
  const tunnels = vm.tunnels?.map((each) => (each.id === tunnel.id ? { ...tunnel, isChanging: true } : each));
  return change({ vm: { tunnels, unsavedExecs: vm.unsavedExecs + 1, unchangedSince: undefined } });
}

/** `ended` has the latest counts. The record keeps why they ended, for clients that do not know yet. */
export function tunnelsEnded(vm: VmData, ended: OpenTunnel[], ending: TunnelEnding): Change {
  if (ended.length === 0) return change({});
  const { uid, tunnels = [], endedTunnels = [] } = vm;
  const { reason } = ending;
  const left = tunnels.filter((tunnel) => !ended.some(({ id }) => id === tunnel.id));
  const untold = reason === 'closed' ? [] : ended.map(({ id }) => ({ id, ...ending }));
  const remembered = [...untold, ...endedTunnels].slice(0, LIMITS.tunnels);
  return change({
    vm: {
      tunnels: left.length > 0 ? left : undefined,
      endedTunnels: remembered.length > 0 ? remembered : undefined,
    },
    events: ended.map(({ id, principal, traceparent, sender, counts }) => ({
      kind: 'tunnel.closed',
      data: { uid, id, principal, reason, counts },
      cause: { id, traceparent, sender },
    })),
  });
}

export function changingTunnels({ tunnels = [] }: Pick<VmData, 'tunnels'>): OpenTunnel[] {
  return tunnels.filter(({ isChanging }) => isChanging);
}

export function tunnelIds({ tunnels = [] }: Pick<VmData, 'tunnels'>): string[] {
  return tunnels.map(({ id }) => id);
}
