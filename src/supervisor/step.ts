// The supervisor: a pure function from an agent's state and one input to its next state and some outputs. The worker,
// `torpor try` and the simulation all run it. See "The supervisor" in docs/architecture.md.
import type { Answer } from '../../schemas/guest/agent-requests.js';
import type { AgentExit } from '../../schemas/guest/relay.js';
import type { SupervisorState } from '../../schemas/guest/supervisor-state.js';
import { configure, exited, FIRST_DELAY_MS, tickAgent } from './agent.js';
import { passAnswers, takeAnswers, withdrawCaller } from './answers.js';
import { cancelAsides, dropAsides } from './asides.js';
import { type Draft, isDue, type Output, takeOut } from './draft.js';
import { tickEffects } from './effects.js';
import { liftFence, recalled, type Restore, restored, suspend, thawed, tickFence } from './generations.js';
import type { Request } from './http/request-reader.js';
import { stopListening, tell } from './notices.js';
import { route } from './routes/router.js';
import { tickTurn } from './timeouts.js';
import { advanceTurn, cancel, deliver, type Delivery } from './turns.js';

export type Input =
  /** The state has been read back from the guest. */
  | { type: 'recalled' }
  | ({ type: 'restored' } & Restore)
  | { type: 'thawed'; agent: string | null }
  | { type: 'suspend'; reason: string }
  | { type: 'secrets'; names: string[] }
  | ({ type: 'deliver' } & Delivery)
  /** The outcome of the message's turn is stored. */
  | { type: 'forget'; key: string }
  | { type: 'cancel'; key: string }
  | { type: 'answers'; answers: Answer[] }
  /** With `isGone`, the caller has closed the connection since. `wallMs` is the time of day. */
  | { type: 'request'; connection: number; request: Request; isGone: boolean; wallMs: number }
  | { type: 'gone'; connection: number }
  /** `tail` is the end of the agent's output. */
  | { type: 'exited'; run: number; exit: AgentExit; tail: string }
  | { type: 'blocked' }
  | { type: 'frozen' }
  /** Only this input makes a time limit pass. `hasOtherWork`: a command runs, which might ask for a message. */
  | { type: 'alarm'; hasOtherWork: boolean };

export const FIRST_STATE: SupervisorState = {
  format: 1,
  nowMs: 0,
  generation: {
    token: '',
    latest: null,
    owed: null,
    unheard: null,
    isDisconnected: false,
    awaitsBlocked: false,
    fenceUntilMs: null,
    isStarting: false,
    sleepAsked: false,
  },
  agent: {
    id: null,
    run: 0,
    process: null,
    restartAtMs: null,
    delayMs: FIRST_DELAY_MS,
    stuckAtMs: null,
    hasAsked: false,
    crashes: 0,
    lastCrash: '',
    restarts: [],
  },
  turn: null,
  asides: [],
  cancelledId: null,
  waiters: [],
  readers: [],
  listeners: [],
  acks: [],
  calls: [],
  effects: [],
  holds: [],
  counters: { acks: 0, calls: 0, withdrawn: 0 },
};

/** `nowMs` is on the guest's monotonic clock. `before` is not changed. */
export function step(
  before: SupervisorState,
  input: Input,
  nowMs: number,
): { state: SupervisorState; outputs: Output[] } {
  const draft: Draft = { state: structuredClone(before), outputs: [] };
  draft.state.nowMs = nowMs;
  take(draft, input, nowMs - before.nowMs);
  liftFence(draft);
  passAnswers(draft);
  advanceTurn(draft);
  return draft;
}

function take(draft: Draft, input: Input, elapsedMs: number): void {
  const { state } = draft;
  switch (input.type) {
    case 'recalled':
      return recalled(draft, elapsedMs);
    case 'restored':
      return restored(draft, input);
    case 'thawed':
      // An agent that is replaced is killed while still frozen, so it runs no code in its successor's VM.
      configure(draft, input.agent);
      return thawed(draft);
    case 'suspend':
      return suspend(draft, input.reason);
    case 'secrets':
      tell(draft, { type: 'secrets', names: input.names });
      return;
    case 'deliver':
      return deliver(draft, input);
    case 'forget':
    case 'cancel':
      if (state.turn?.key === input.key) cancel(draft, 'command');
      if (input.type === 'cancel') cancelAsides(draft, 'command', ({ key }) => key === input.key);
      return;
    case 'answers':
      return takeAnswers(draft, input.answers);
    case 'request':
      return route(draft, input);
    case 'gone':
      return leave(draft, input.connection);
    case 'exited':
      if (input.run === state.agent.run) exited(draft, input.exit, input.tail);
      return;
    case 'blocked':
      state.generation.awaitsBlocked = false;
      return;
    case 'frozen':
      // The snapshot's state gets the time of the freeze.
      return;
    case 'alarm':
      return passTime(draft, input.hasOtherWork);
  }
}

/** An answer, a chunk and the like still count after their caller has gone. */
function leave(draft: Draft, connection: number): void {
  const { waiters, readers } = draft.state;
  const waiting = [waiters, readers].flatMap((list) => takeOut(list, (other) => other === connection));
  if (stopListening(draft, connection) || waiting.length > 0) draft.outputs.push({ do: 'close', connection });
  withdrawCaller(draft, connection);
  dropAsides(draft, (other) => other === connection);
}

function passTime(draft: Draft, hasOtherWork: boolean): void {
  const { holds, acks } = draft.state;
  takeOut(holds, ({ untilMs }) => isDue(draft, untilMs));
  takeOut(acks, ({ untilMs }) => isDue(draft, untilMs));
  tickEffects(draft);
  tickFence(draft);
  tickTurn(draft, hasOtherWork);
  tickAgent(draft);
}
