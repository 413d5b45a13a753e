// The turns that the agent has set aside. Each keeps its `POST /wait` open, and goes on when the host delivers it again.
// If that connection is lost, so is the turn, and the message starts from its beginning when it comes back.
import type { SupervisorState, Turn } from '../../schemas/guest/supervisor-state.js';
import { CANCELLED } from './calls.js';
import { type Draft, refuse, takeOut } from './draft.js';
import { type CancelReason, tell } from './notices.js';
import { noteStopping } from './stopping.js';

/** The connections on which the agent waits for a message that it has set aside. */
export function asideConnections({ turn, asides }: SupervisorState): number[] {
  return [turn, ...asides].flatMap((each) => connectionOf(each) ?? []);
}

/** Moves the turn out of the way, if it has ended by being set aside. */
export function shelve({ state }: Draft): void {
  const { turn } = state;
  if (turn?.outcome?.kind !== 'aside') return;
  if (turn.outcome.connection !== null) state.asides.push(turn);
  state.turn = null;
}

/** Makes a turn that was set aside the one in progress again, and has the host end its wait. False if there is none. */
export function resumeAside(draft: Draft, key: string, returns: number): boolean {
  const { state } = draft;
  cancelAsides(draft, 'command', (aside) => aside.key === key && aside.returns + 1 !== returns);
  const [aside] = takeOut(state.asides, (each) => each.key === key);
  if (aside?.outcome?.kind !== 'aside') return false;
  const { connection, wait } = aside.outcome;
  state.turn = { ...aside, returns, phase: 'taken', outcome: null, isCaught: false };
  state.calls.push({ ref: ++state.counters.calls, turn: key, connection, operation: wait });
  return true;
}

export function cancelAsides(draft: Draft, reason: CancelReason, which: (aside: Turn) => boolean): void {
  for (const aside of takeOut(draft.state.asides, which)) {
    const connection = connectionOf(aside);
    noteStopping(draft.state, aside.id);
    tell(draft, { type: 'cancel', id: aside.id, reason });
    if (connection !== undefined) refuse(draft, connection, CANCELLED);
  }
}

/** Forgets the turns whose callers have gone. */
export function dropAsides({ state, outputs }: Draft, isGone: (connection: number) => boolean): void {
  for (const connection of asideConnections(state).filter(isGone)) {
    outputs.push({ do: 'close', connection });
    forget(state, connection);
  }
}

/** Forgets a turn whose handler has ended before its wait did, as nothing would go on with it. False if there is none. */
export function abandonAside(draft: Draft, id: string): boolean {
  const { state } = draft;
  const [connection] = [state.turn, ...state.asides].flatMap((each) =>
    each?.id === id ? (connectionOf(each) ?? []) : [],
  );
  if (connection === undefined) return false;
  refuse(draft, connection, CANCELLED);
  forget(state, connection);
  return true;
}

function forget({ asides, turn }: SupervisorState, connection: number): void {
  takeOut(asides, (aside) => connectionOf(aside) === connection);
  const outcome = turn?.outcome;
  if (outcome?.kind === 'aside' && outcome.connection === connection) outcome.connection = null;
}

function connectionOf(turn: Turn | null): number | undefined {
  return turn?.outcome?.kind === 'aside' ? (turn.outcome.connection ?? undefined) : undefined;
}
