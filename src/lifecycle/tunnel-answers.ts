// The answers to a tunnel's requests that follow from the record alone.
import { TorporError } from '../../schemas/errors.js';
import type { TunnelEnding } from '../../schemas/records/tunnel.js';
import type { VmRecord } from '../../schemas/records/vm.js';
import type { TunnelRequest, TunnelResponse } from '../../schemas/tunnel/control.js';
import type { TunnelEndReason } from '../../schemas/values/tunnels.js';
import { isAwake, liveVm } from './transitions/change.js';

export type TunnelAnswer = TunnelResponse['state'] | TorporError;

const CAUSES: Record<TunnelEndReason, string> = {
  closed: 'its client closed it',
  abandoned: 'its client had left the bus',
  silent: 'its client sent nothing for 10 minutes',
  malformed: 'its client broke the protocol',
  dropped: 'the guest ended it',
  forbidden: "the bus's permissions refused the host",
  revoked: 'its link was revoked',
  stopped: 'the VM slept or its worker restarted, and its guest is too old to keep a stream through that',
  rollback: 'the VM was rolled back',
  promotion: 'the VM was replaced by its fork',
  boot: 'the VM was rebooted',
  upgrade: 'the VM was upgraded',
  recovery: "the VM's machine was lost, and it goes on in a new one",
  delete: 'the VM was deleted',
};

/** Gives `no VM` for the opening of a tunnel to a VM that does not exist, and undefined if only its owner can answer. */
export function answerFromRecord(
  name: string,
  record: VmRecord | undefined,
  request: TunnelRequest,
): TunnelAnswer | 'no VM' | undefined {
  const vm = record && liveVm(record);
  if (vm?.tunnels?.some(({ id }) => id === request.id)) {
    // An owner may be about to end the tunnel, and a client that is told `asleep` would not ask again.
    const isAsleep = record?.owner === null && !isAwake(vm);
    return request.op === 'resume' && !request.wake && isAsleep ? 'asleep' : undefined;
  }
  if (request.op === 'close') return 'closed';
  const link = request.op === 'open' ? request.link : undefined;
  if (link !== undefined && !vm?.links?.some(({ id }) => id === link))
    return new TorporError('not_found', `${name} has no link ${link}. It may have been revoked.`);
  if (!vm) return request.op === 'open' ? 'no VM' : new TorporError('deleted', `The VM ${name} was deleted.`);
  const ending = vm.endedTunnels?.find(({ id }) => id === request.id);
  return ending || request.op === 'resume' ? endedError(name, ending) : undefined;
}

function endedError(name: string, ending: TunnelEnding | undefined): TorporError {
  const cause = ending ? CAUSES[ending.reason] : 'it was closed, or the VM was replaced or made anew';
  const detail = ending?.detail === undefined ? '' : ` (${ending.detail})`;
  const remedy =
    ending?.reason === 'stopped'
      ? `"torpor vm restore ${name} --boot" gives it the current guest.`
      : 'Check before you repeat it.';
  return new TorporError(
    ending?.reason === 'forbidden' ? 'forbidden' : 'interrupted',
    `The tunnel to ${name} ended because ${cause}${detail}. A call in progress may or may not have had its effect. ${remedy}`,
  );
}
