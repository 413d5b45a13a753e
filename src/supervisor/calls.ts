// The agent's calls that wait for the host. They are in a snapshot like all else, and are offered again after it.
import { createHash } from 'node:crypto';
import { TorporError } from '../../schemas/errors.js';
import type { Operation, OperationOf } from '../../schemas/guest/agent-requests.js';
import type { Call, Turn } from '../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../schemas/limits.js';
import type { Draft } from './draft.js';

export const CANCELLED = new TorporError(
  'cancelled',
  'The message was cancelled. Stop working on it.',
).toJSON();

/** While such a call is open the turn's clock stands still, and the VM may sleep. */
export function isWait(operation: Operation): operation is OperationOf<'wait' | 'answers'> {
  return operation.op === 'wait' || operation.op === 'answers';
}

/** A release has room beyond the agent's limit, as the supervisor makes those too. */
export function hasRoom({ state }: Draft, { op }: Call['operation']): boolean {
  return state.calls.length < LIMITS.openRequests * (op === 'effectRelease' ? 2 : 1);
}

export function addCall(draft: Draft, call: Omit<Call, 'ref'>): void {
  const { calls, counters } = draft.state;
  if (!hasRoom(draft, call.operation))
    throw new TorporError(
      'queue_full',
      `${calls.length} calls are waiting, which is the limit. Await some first.`,
    );
  calls.push({ ref: ++counters.calls, ...call });
}

/** How many calls of this kind the attempt has made. */
export function countOf(turn: Turn | undefined, kind: string): number {
  if (!turn) return 0;
  const count = turn.counts[shortName(kind)];
  if (count !== undefined || Object.keys(turn.counts).length < LIMITS.keysPerAttempt) return count ?? 0;
  throw new TorporError(
    'too_large',
    `An attempt uses at most ${LIMITS.keysPerAttempt} keys of timers and signals, and different calls to other agents. Go on in another message.`,
  );
}

export function raiseCount(turn: Turn | undefined, kind: string): void {
  if (turn) turn.counts[shortName(kind)] = (turn.counts[shortName(kind)] ?? 0) + 1;
}

/** Takes back the latest call of this kind, if `index` is its number, so that the next gets the same. */
export function undoCount(turn: Turn | undefined, kind: string, index: number): void {
  if (turn?.counts[shortName(kind)] === index + 1) turn.counts[shortName(kind)] = index;
}

/** The state goes to the guest with every answer, so it holds a digest in place of each long key. */
function shortName(kind: string): string {
  return createHash('sha256').update(kind).digest('hex').slice(0, 16);
}
