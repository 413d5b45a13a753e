// What the caller of `step` reads from a state.
import type { GuestStatus } from '../../schemas/guest/agent-requests.js';
import type { SupervisorState } from '../../schemas/guest/supervisor-state.js';
import { asideConnections } from './asides.js';
import { timeoutAtMs } from './timeouts.js';
import { activeTurn } from './turns.js';

export function statusOf(state: SupervisorState): GuestStatus {
  const { holds, effects, generation, turn, counters, agent, asides } = state;
  const isOpen = turn?.phase !== 'ended' || turn.outcome?.kind === 'kept';
  return {
    // The effects of the turn need not keep the VM awake: the turn does, unless it is parked.
    held: holds.length > 0 || effects.some(({ messageId }) => messageId !== activeTurn(state)?.id),
    sleepAsked: generation.sleepAsked,
    caughtTurn: turn?.isCaught && isOpen ? turn.key : null,
    asides: asides.length > 0 ? asides.map(({ key }) => key) : undefined,
    withdrawn: counters.withdrawn,
    restarts: agent.restarts.length > 0 ? agent.restarts : undefined,
  };
}

/** When the next `alarm` is needed, if one is. */
export function dueAtMs({ holds, acks, effects, generation, agent, turn }: SupervisorState): number {
  const times = [
    ...[...holds, ...acks, ...effects].map(({ untilMs }) => untilMs),
    generation.fenceUntilMs,
    agent.restartAtMs,
    agent.stuckAtMs,
    turn && timeoutAtMs(turn),
    turn?.phase === 'offered' || turn?.phase === 'overdue' ? turn.lookAtMs : null,
  ];
  return Math.min(...times.map((atMs) => atMs ?? Infinity));
}

/** The connections whose first request has been taken in, and has not been answered. */
export function busyConnections(state: SupervisorState): Set<number> {
  const { waiters, readers, listeners, calls, turn } = state;
  const answers = turn?.outcome?.kind === 'kept' ? [turn.outcome] : [];
  const others = [...listeners, ...calls, ...answers].flatMap(({ connection }) => connection ?? []);
  return new Set([...waiters, ...readers, ...others, ...asideConnections(state)]);
}
