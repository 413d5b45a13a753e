import { after } from '../../../schemas/duration.js';
import type { Params, TurnOutcome } from '../../channel/protocol.js';

/** How long a message waits for some process to ask for it in a VM that has no agent. */
const NO_AGENT_WAIT_MS = 10_000;

export type Message = Params<'deliver'>;

/** An open `GET /next`. */
export interface Waiter {
  give(message: Message): void;
  drop(): void;
}

interface Turn {
  key: string;
  id: string;
  attempt: number;
  /** Until the agent takes it. */
  offer: Message | undefined;
  outcome: TurnOutcome | undefined;
  settled: Promise<TurnOutcome>;
  settle(outcome: TurnOutcome): void;
  timers: (() => void)[];
}

export interface Surroundings {
  /** Whether anything runs that might still ask for a message. */
  mayBeTaken(): boolean;
  onTimeout(): void;
}

/** The one message in progress. Its outcome is kept until the next, for a worker that missed it. */
export class Turns {
  readonly #surroundings: Surroundings;
  readonly #waiters = new Set<Waiter>();
  #turn: Turn | undefined;
  #cancelledId: string | undefined;
  #taken = 0;
  #finished = 0;

  constructor(surroundings: Surroundings) {
    this.#surroundings = surroundings;
  }

  get counts(): { taken: number; finished: number } {
    return { taken: this.#taken, finished: this.#finished };
  }

  deliver(message: Message): Promise<TurnOutcome> {
    const current = this.#turn;
    if (
      current?.key === message.key &&
      !(current.outcome?.kind === 'failure' && message.attempt > current.attempt)
    ) {
      return current.settled;
    }
    this.cancel();
    let settle!: Turn['settle'];
    const settled = new Promise<TurnOutcome>((resolve) => (settle = resolve));
    const { key, id, attempt } = message;
    const turn: Turn = { key, id, attempt, offer: message, outcome: undefined, settled, settle, timers: [] };
    this.#turn = turn;
    this.#offer();
    if (message.timeoutMs !== null) this.#watchTimeout(turn, message.timeoutMs);
    if (turn.offer) this.#watchForNoAgent(turn);
    return settled;
  }

  /** Forgets the message in progress. The agent's answer to it is accepted and goes nowhere. */
  cancel(): void {
    const turn = this.#turn;
    this.#turn = undefined;
    if (!turn) return;
    for (const stop of turn.timers) stop();
    if (!turn.offer && !turn.outcome) this.#cancelledId = turn.id;
  }

  /** Returns the function that withdraws the waiter. */
  wait(waiter: Waiter): () => void {
    this.#waiters.add(waiter);
    this.#offer();
    return () => this.#waiters.delete(waiter);
  }

  dropWaiters(): void {
    for (const waiter of this.#waiters) waiter.drop();
    this.#waiters.clear();
  }

  finish(id: string, outcome: TurnOutcome): 'accepted' | 'cancelled' | 'unknown' {
    const turn = this.#turn;
    if (turn?.id === id && !turn.offer && !turn.outcome) {
      this.#finished++;
      end(turn, outcome);
      return 'accepted';
    }
    return id === this.#cancelledId ? 'cancelled' : 'unknown';
  }

  agentExited(message: string, evenIfNotTaken: boolean): void {
    const turn = this.#turn;
    if (turn && !turn.outcome && (evenIfNotTaken || !turn.offer)) {
      end(turn, { kind: 'failure', code: 'agent_crashed', message, retry: true });
    }
  }

  #offer(): void {
    const turn = this.#turn;
    const [waiter] = this.#waiters;
    if (!turn?.offer || turn.outcome || !waiter) return;
    const message = turn.offer;
    turn.offer = undefined;
    this.#taken++;
    this.#waiters.delete(waiter);
    waiter.give(message);
  }

  #watchTimeout(turn: Turn, timeoutMs: number): void {
    const stop = after(timeoutMs, () => {
      const taken = !turn.offer;
      const verb = taken ? 'answer' : 'ask for';
      const message = `The agent did not ${verb} the message within ${timeoutMs} ms. Raise "timeout" if it needs longer.`;
      end(turn, { kind: 'failure', code: 'timeout', message, retry: true });
      this.#surroundings.onTimeout();
    });
    turn.timers.push(stop);
  }

  #watchForNoAgent(turn: Turn): void {
    const timer = setInterval(() => {
      if (!turn.offer || this.#surroundings.mayBeTaken()) return;
      const message =
        'This VM has no agent to take the message. Create the VM with a "command" that calls GET /next.';
      end(turn, { kind: 'failure', code: 'no_agent', message, retry: false });
    }, NO_AGENT_WAIT_MS);
    turn.timers.push(() => {
      clearInterval(timer);
    });
  }
}

function end(turn: Turn, outcome: TurnOutcome): void {
  for (const stop of turn.timers) stop();
  turn.outcome = outcome;
  turn.settle(outcome);
}
