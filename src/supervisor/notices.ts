// Tells the agent's listeners what happens to their VM. A listener is an open `GET /lifecycle`.
import { TorporError } from '../../schemas/errors.js';
import type { Listener, Resume, SupervisorState } from '../../schemas/guest/supervisor-state.js';
import { LIMITS } from '../../schemas/limits.js';
import { type Draft, takeOut } from './draft.js';

const ACK_WAIT_MS = 10_000;

export type CancelReason = 'command' | 'timeout' | 'fork' | 'rollback';

type Notice =
  | Resume
  | { type: 'suspend'; reason: string }
  | { type: 'cancel'; id: string; reason: CancelReason }
  | { type: 'secrets'; names: string[] };

export function isResuming({ acks }: SupervisorState): boolean {
  return acks.some(({ isResume }) => isResume);
}

/** False while the agent is still taking in a restore. */
export function isResumed(state: SupervisorState): boolean {
  const { fenceUntilMs, awaitsBlocked, owed } = state.generation;
  const isUntold = owed !== null && owed.reason !== 'continue';
  return fenceUntilMs === null && !awaitsBlocked && !isUntold && !isResuming(state);
}

export function listen(draft: Draft, listener: Listener): void {
  const { listeners, generation } = draft.state;
  if (listeners.length >= LIMITS.listeners)
    throw new TorporError('queue_full', `A VM has at most ${LIMITS.listeners} listeners. Close one first.`);
  listeners.push(listener);
  draft.outputs.push({ do: 'startStream', connection: listener.connection });
  if (generation.unheard && listener.acknowledges) send(draft, listener, generation.unheard);
}

/** Returns whether the connection was a listener. */
export function stopListening({ state }: Draft, gone: number): boolean {
  takeOut(state.acks, ({ connection }) => connection === gone);
  return takeOut(state.listeners, ({ connection }) => connection === gone).length > 0;
}

/** Returns whether any listener hears it. */
export function tell(draft: Draft, notice: Notice): boolean {
  const { generation, listeners } = draft.state;
  if (notice.type === 'resume') generation.unheard = notice;
  return listeners.map((listener) => send(draft, listener, notice)).includes(true);
}

export function acknowledge({ state }: Draft, given: string): void {
  const [awaited] = takeOut(state.acks, ({ ack }) => String(ack) === given);
  if (awaited?.isResume) state.generation.unheard = null;
}

function send(
  { state, outputs }: Draft,
  { connection, acknowledges, only }: Listener,
  notice: Notice,
): boolean {
  const { generation, counters, acks, nowMs } = state;
  const isResume = notice.type === 'resume';
  const isDisconnect = isResume && generation.isDisconnected;
  if (only && !only.includes(notice.type) && !(isDisconnect && only.includes('disconnect'))) {
    // A listener that leaves a notice out has acknowledged it.
    if (isResume && acknowledges) generation.unheard = null;
    return false;
  }
  const ack = acknowledges && (isResume || notice.type === 'suspend') ? ++counters.acks : undefined;
  if (ack !== undefined) acks.push({ ack, connection, isResume, untilMs: nowMs + ACK_WAIT_MS });
  const line = JSON.stringify({ ...notice, ack: ack?.toString() });
  // A message does not wait for a notice that has no `ack`, so that notice must not come late.
  outputs.push({ do: 'stream', connection, line, isUrgent: ack === undefined });
  return true;
}
