// What a restore, a suspend and a thaw mean for the agent.
import { TorporError } from '../../schemas/errors.js';
import type { Announcement } from '../../schemas/guest/supervisor-state.js';
import { configure, restart } from './agent.js';
import { withdraw } from './answers.js';
import { cancelAsides } from './asides.js';
import { CANCELLED, isWait } from './calls.js';
import { type Draft, isDue } from './draft.js';
import { abandonEffects, hasStaleEffect } from './effects.js';
import { isResuming, tell } from './notices.js';
import { cancel } from './turns.js';

/** How long an agent has to notice that a stale effect cannot reach the network. */
const FENCE_MS = 60_000;

export interface Restore extends Omit<Announcement, 'secrets'> {
  asleepMs: number;
  /** The restore has ended TCP connections. */
  isDisconnected: boolean;
}

/** The agent may have been waiting for a worker since the last step, so that time does not count toward `timeout`. */
export function recalled({ state: { turn, generation }, outputs }: Draft, elapsedMs: number): void {
  if (generation.awaitsBlocked) outputs.push({ do: 'awaitBlocked' });
  if (!turn) return;
  turn.isCaught = true;
  if (turn.runningSinceMs !== null) turn.runningSinceMs += elapsedMs;
}

/** The agent is still frozen. */
export function restored(draft: Draft, restore: Restore): void {
  const { generation, agent, turn, effects, calls } = draft.state;
  const { reason, cancelTurn, asleepMs } = restore;
  const { token, counter } = restore.generation;
  generation.token = token;
  generation.sleepAsked = false;
  generation.unheard = null;
  generation.latest = generation.owed = reason && { type: 'resume', token, counter, reason, asleepMs };
  if (restore.isDisconnected) {
    generation.isDisconnected = true;
    draft.outputs.push({ do: 'splitNextWrites' });
  }
  if (turn) turn.isCaught = true;
  if (cancelTurn) {
    const why = reason === 'rollback' ? reason : 'fork';
    cancel(draft, why);
    cancelAsides(draft, why, () => true);
    withdraw(draft, ({ operation }) => operation.op !== 'effectDone', CANCELLED);
  }
  // What came before is another machine's output.
  if (reason === 'fork' || reason === 'create' || reason === null) draft.outputs.push({ do: 'forgetOutput' });
  if (reason !== 'wake') {
    // The restarts in the snapshot are another VM's, or have had their events.
    agent.restarts = [];
    generation.isStarting = true;
    for (const effect of effects)
      Object.assign(effect, { isStale: true, isForeign: effect.isForeign || cancelTurn });
    // An effect that was about to begin may have been performed since, so the journal is asked again.
    for (const call of calls) if (call.operation.op === 'effectBegin') delete call.answer;
  }
  if (hasStaleEffect(draft.state)) fence(draft);
  if (restore.filesOnly) configure(draft, null);
}

export function thawed(draft: Draft): void {
  const { generation, agent } = draft.state;
  generation.isStarting = false;
  if (generation.fenceUntilMs !== null) return;
  if (generation.owed) tell(draft, generation.owed);
  generation.owed = null;
  // The agent's child processes may pool connections too. They read no first byte, so wait until they block.
  if (generation.isDisconnected && agent.process && !isResuming(draft.state)) {
    generation.awaitsBlocked = true;
    draft.outputs.push({ do: 'awaitBlocked' });
  }
  generation.isDisconnected = false;
}

/** If the VM runs on after all, the agent hears so at the thaw. */
export function suspend(draft: Draft, reason: string): void {
  const { generation } = draft.state;
  generation.owed ??= generation.latest && { ...generation.latest, reason: 'continue', asleepMs: 0 };
  tell(draft, { type: 'suspend', reason });
}

/** The code of a stale effect would go on and act a second time. Without a network it fails, and is reconciled. */
function fence(draft: Draft): void {
  const { generation, nowMs } = draft.state;
  if (generation.fenceUntilMs !== null) return;
  generation.fenceUntilMs = nowMs + FENCE_MS;
  draft.outputs.push({ do: 'setRoute', isOpen: false });
  const message = 'The VM was restored from a snapshot taken in the middle of an effect.';
  withdraw(draft, ({ operation }) => isWait(operation), new TorporError('interrupted', message).toJSON());
}

export function tickFence(draft: Draft): void {
  if (!isDue(draft, draft.state.generation.fenceUntilMs)) return;
  restart(draft, 'stale_effect', 'It was restored in the middle of an effect, and did not end that.');
  abandonEffects(draft, () => true);
}

/** Runs after every input. */
export function liftFence(draft: Draft): void {
  const { generation } = draft.state;
  if (generation.fenceUntilMs === null || hasStaleEffect(draft.state)) return;
  generation.fenceUntilMs = null;
  draft.outputs.push({ do: 'setRoute', isOpen: true });
  thawed(draft);
}
