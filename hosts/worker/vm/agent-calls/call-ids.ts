// The request ids of an agent's calls to other VMs. The same call gets the same id in every attempt at a message, and
// the bus does a request once for each id.
import type { OperationOf } from '../../../../schemas/guest/agent-requests.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { encodeJson } from '../../../../src/bus/stored.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import type { Turn } from '../messages/turn.js';

export const CALL_PREFIX = 'call-';

/** One call, and the attempt that made it, if any. */
export interface AgentCall {
  /** The same in each attempt, replay and resend of the message. */
  stem: string;
  turn: Turn | undefined;
}

type Numbered = Pick<OperationOf<'post'>, 'digest' | 'index' | 'isKeyed'>;

export function callOf(vm: VmData, operation: Numbered, ref: number, turn: Turn | undefined): AgentCall {
  const { digest, index, isKeyed } = operation;
  const message = turn && (headerValue(turn.message.headers, HEADER.originalId) ?? turn.cause.id);
  const origin = message ?? (isKeyed ? null : [runOf(vm), ref]);
  return { stem: sha256(encodeJson([vm.uid, origin, digest, index])).slice(0, 24), turn };
}

/** A call that has failed, and is to be made afresh, goes on with the next `round`. */
export function requestIdOf(vm: VmData, { stem }: AgentCall, round: number): string {
  return `${ownPrefixOf(vm)}${stem}-${round}`;
}

/** An agent may read only the replies whose ids begin with this. */
export function ownPrefixOf({ uid }: VmData): string {
  return `${CALL_PREFIX}${uid}-`;
}
