// Keeps the user's agent running, and counts its restarts for the host to publish.
import type { AgentExit } from '../../schemas/guest/relay.js';
import type { RestartReason } from '../../schemas/values/endings.js';
import { dropAsides } from './asides.js';
import { type Draft, isDue } from './draft.js';
import { abandonEffects } from './effects.js';
import { agentEnded } from './turns.js';

export const FIRST_DELAY_MS = 100;
const LONGEST_DELAY_MS = 30_000;
/** An agent that ran for this long is not crashing in a loop. */
const STABLE_MS = 60_000;

/** The agent goes on untouched unless it is told to be another. */
export function configure(draft: Draft, id: string | null): void {
  const { agent } = draft.state;
  if (id === agent.id) return;
  Object.assign(agent, { id, delayMs: FIRST_DELAY_MS, crashes: 0, hasAsked: false, restartAtMs: null });
  if (agent.process) restart(draft, 'replaced', 'It was replaced by another.');
  else start(draft);
}

/** One that has taken no message yet may only be slow to start, which a restart would not help. */
export function restartIfStuck(draft: Draft): void {
  if (draft.state.agent.process?.hasTaken) restart(draft, 'timeout', 'It took too long over a message.');
}

export function restart(draft: Draft, reason: RestartReason, why: string): void {
  const { agent, generation } = draft.state;
  if (!agent.process) return;
  const line = `The agent was stopped. ${why}`;
  stop(draft, line);
  agentEnded(draft, line, false);
  // A VM that begins with another agent than its snapshot's has only started its own.
  if (agent.id !== null && !generation.isStarting) countRestart(draft, reason);
  start(draft);
}

export function exited(draft: Draft, exit: AgentExit, tail: string): void {
  const { agent, nowMs } = draft.state;
  const { process } = agent;
  if (!process) return;
  if (process.hasFinished || nowMs - process.startMs > STABLE_MS) agent.delayMs = FIRST_DELAY_MS;
  stop(draft, `${describeExit(exit)} It starts again in ${agent.delayMs / 1000} s.`);
  agent.crashes++;
  countRestart(draft, exit.cause ?? 'exited', exit);
  agent.lastCrash = describeExit(exit) + (tail === '' ? '' : ` Its last output:\n${tail}`);
  // An agent may exit after each message. One that exits before it takes any has failed the one on offer.
  agentEnded(draft, agent.lastCrash, !process.hasTaken);
  agent.restartAtMs = nowMs + agent.delayMs;
  agent.delayMs = Math.min(agent.delayMs * 2, LONGEST_DELAY_MS);
}

export function tickAgent(draft: Draft): void {
  const { agent } = draft.state;
  if (isDue(draft, agent.stuckAtMs)) {
    agent.stuckAtMs = null;
    restartIfStuck(draft);
  }
  if (isDue(draft, agent.restartAtMs)) start(draft);
}

function start({ state: { agent, nowMs }, outputs }: Draft): void {
  agent.restartAtMs = null;
  if (agent.id === null) return;
  agent.process = { startMs: nowMs, hasTaken: false, hasFinished: false };
  outputs.push({ do: 'launch', run: ++agent.run });
}

/** Its children go too: one that still waited on /next would take a message and never answer. */
function stop(draft: Draft, line: string): void {
  const { state, outputs } = draft;
  state.agent.process = state.agent.stuckAtMs = null;
  state.generation.awaitsBlocked = false;
  outputs.push({ do: 'kill' }, { do: 'note', line });
  for (const connection of state.waiters.splice(0)) outputs.push({ do: 'close', connection });
  dropAsides(draft, () => true);
  abandonEffects(draft, () => true);
}

function countRestart({ state: { agent } }: Draft, reason: RestartReason, exit?: AgentExit): void {
  const earlier = agent.restarts.find((restarts) => restarts.reason === reason);
  const counted = {
    reason,
    count: (earlier?.count ?? 0) + 1,
    ...(exit && { exitCode: exit.exitCode }),
    ...(exit?.signal && { signal: exit.signal }),
  };
  if (earlier) agent.restarts[agent.restarts.indexOf(earlier)] = counted;
  else agent.restarts.push(counted);
}

function describeExit({ exitCode, signal, cause }: AgentExit): string {
  if (cause === 'reboot' || cause === 'power_off')
    return `The agent was killed, because a program ${cause === 'reboot' ? 'rebooted' : 'powered off'} the VM.`;
  const how = signal === null ? `exited with code ${exitCode}` : `was killed by ${signal}`;
  return `The agent ${how}.${cause === 'out_of_memory' ? ' It ran out of memory, so raise memoryMib.' : ''}`;
}
