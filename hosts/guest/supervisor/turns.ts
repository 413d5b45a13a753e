import type { AttemptResult, Params } from '../../../schemas/guest/protocol.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';

/** How long a message waits for some process to ask for it in a VM that has no agent. */
const NO_AGENT_WAIT_MS = 10_000;
/** An agent that hears of a cancel or its time-out gets this long to stop, and so to keep its memory. */
const STOP_GRACE_MS = 10_000;

export type Message = Params<'deliver'>;
export type CancelReason = 'command' | 'timeout' | 'fork' | 'rollback';

type Offer = Message & { parts: Buffer[] };

/** An open `GET /next`. */
interface Waiter {
  give(offer: Offer): void;
  drop(): void;
}

/** The message that the agent has taken and not finished. */
export interface Active extends Pick<Message, 'key' | 'id' | 'attempt' | 'standing'> {
  /** Of its calls, by kind. */
  readonly counts: Map<string, number>;
}

interface Turn extends Active {
  /** Until the agent takes it. */
  offer: Offer | undefined;
  outcome: AttemptResult | undefined;
  /** Its outcome, while the agent has time to stop. */
  overdue: AttemptResult | undefined;
  isCaught: boolean;
  timeoutMs: number;
  spentMs: number;
  stopClock: () => void;
  stopOtherTimer: () => void;
  settled: Promise<AttemptResult>;
  settle(outcome: AttemptResult): void;
}

interface Surroundings {
  /** Whether anything runs that might still ask for a message. */
  mayBeTaken(): boolean;
  /** False while the agent is still taking in a restore. */
  mayOffer(): boolean;
  /** Returns whether anyone listens. */
  tellCancelled(id: string, reason: CancelReason): boolean;
  onEnd(key: string): void;
  /** The host serves no more calls of this message. */
  onVoid(key: string): void;
  onStuck(): void;
}

/** The one message in progress. Its outcome is kept until the next, for a worker that missed it. */
export class Turns {
  /** Some process has asked for a message since the agent was last replaced by another. */
  hasAsked = false;
  readonly #surroundings: Surroundings;
  readonly #waiters = new Set<Waiter>();
  #turn: Turn | undefined;
  #staged: { key: string; parts: Buffer[] } | undefined;
  #cancelledId: string | undefined;
  #stopGrace = nothing;
  #taken = 0;
  #finished = 0;

  constructor(surroundings: Surroundings) {
    this.#surroundings = surroundings;
  }

  get counts(): { taken: number; finished: number } {
    return { taken: this.#taken, finished: this.#finished };
  }

  get isAskedFor(): boolean {
    return this.#waiters.size > 0;
  }

  get active(): Active | undefined {
    const turn = this.#turn;
    return turn && !(turn.offer ?? turn.outcome ?? turn.overdue) ? turn : undefined;
  }

  get caughtKey(): string | null {
    return this.#turn?.isCaught && !this.#turn.outcome ? this.#turn.key : null;
  }

  wasCancelled(id: string): boolean {
    return id === this.#cancelledId;
  }

  /** False if the part is not needed. */
  stage({ key, attempt, index, data }: Params<'stage'>): boolean {
    // An earlier attempt that a snapshot caught can still fail before the delivery, which then needs the parts.
    if (this.#turn?.key === key && attempt <= this.#turn.attempt) return false;
    if (this.#staged?.key !== key) this.#staged = { key, parts: [] };
    this.#staged.parts[index] = Buffer.from(data, 'base64');
    return true;
  }

  deliver(message: Message): Promise<AttemptResult> {
    const { key, id, attempt, standing, timeoutMs } = message;
    const current = this.#sameAttempt(key, attempt);
    const parts = this.#staged?.key === key ? this.#staged.parts : [Buffer.from(message.body, 'base64')];
    this.#staged = undefined;
    if (current) {
      current.isCaught = false;
      current.standing = standing;
      return current.settled;
    }
    this.cancel('command');
    let settle!: Turn['settle'];
    const settled = new Promise<AttemptResult>((resolve) => (settle = resolve));
    const turn: Turn = {
      ...{ key, id, attempt, standing, settled, settle, counts: new Map() },
      ...{ offer: { ...message, parts }, outcome: undefined, overdue: undefined, isCaught: false },
      ...{ timeoutMs: timeoutMs ?? Infinity, spentMs: 0, stopClock: nothing, stopOtherTimer: nothing },
    };
    this.#turn = turn;
    this.offer();
    this.#startClock(turn);
    if (turn.offer) this.#watchForNoAgent(turn);
    return settled;
  }

  restored(): void {
    if (this.#turn) this.#turn.isCaught = true;
  }

  /** Forgets the message in progress, or only the one with `key`. The agent's answer is accepted and goes nowhere. */
  cancel(reason: CancelReason, key = this.#turn?.key): void {
    const turn = this.#turn;
    if (!turn || turn.key !== key) return;
    if (this.active) this.#tellCancelled(turn, reason);
    // A fork or a rollback is wanted for its memory, which a restart would lose.
    if (this.active && reason === 'command')
      this.#stopGrace = setLongTimeout(STOP_GRACE_MS, () => this.#surroundings.onStuck(), {
        keepsProcess: false,
      });
    this.#surroundings.onVoid(turn.key);
    this.#turn = undefined;
    this.#end(turn, { kind: 'failure', code: 'agent_failed', message: 'It was cancelled.', retry: false });
  }

  /** Stops the clock of the active turn. Returns the function that starts it again. */
  park(): () => void {
    const turn = this.#turn;
    turn?.stopClock();
    return () => {
      if (turn && turn === this.active) this.#startClock(turn);
    };
  }

  /** Returns the function that withdraws the waiter. */
  wait(waiter: Waiter): () => void {
    this.#stopGrace();
    this.hasAsked = true;
    this.#waiters.add(waiter);
    this.offer();
    return () => this.#waiters.delete(waiter);
  }

  dropWaiters(): void {
    this.#stopGrace();
    for (const waiter of this.#waiters) waiter.drop();
    this.#waiters.clear();
  }

  finish(id: string, outcome: AttemptResult): 'accepted' | 'cancelled' | 'unknown' {
    const turn = this.#turn;
    if (turn?.id === id && !turn.offer && !turn.outcome) {
      this.#finished++;
      this.#end(turn, turn.overdue ?? outcome);
      return turn.overdue ? 'cancelled' : 'accepted';
    }
    if (!this.wasCancelled(id)) return 'unknown';
    this.#stopGrace();
    return 'cancelled';
  }

  agentExited(message: string, evenIfNotTaken: boolean): void {
    const turn = this.#turn;
    if (turn && !turn.outcome && (evenIfNotTaken || !turn.offer))
      this.#end(turn, turn.overdue ?? { kind: 'failure', code: 'agent_crashed', message, retry: true });
  }

  offer(): void {
    const turn = this.#turn;
    const [waiter] = this.#waiters;
    if (!turn?.offer || turn.outcome || !waiter || !this.#surroundings.mayOffer()) return;
    const message = turn.offer;
    turn.offer = undefined;
    this.#taken++;
    this.hasAsked = true;
    this.#waiters.delete(waiter);
    waiter.give(message);
  }

  #sameAttempt(key: string, attempt: number): Turn | undefined {
    const turn = this.#turn;
    return turn?.key === key && !(turn.outcome?.kind === 'failure' && attempt > turn.attempt)
      ? turn
      : undefined;
  }

  #startClock(turn: Turn): void {
    const startMs = performance.now();
    const stop = setLongTimeout(turn.timeoutMs - turn.spentMs, () => {
      this.#timeOut(turn);
    });
    turn.stopClock = () => {
      stop();
      turn.spentMs += performance.now() - startMs;
      turn.stopClock = nothing;
    };
  }

  #timeOut(turn: Turn): void {
    const verb = turn.offer ? 'ask for' : 'answer';
    const message = `The agent did not ${verb} the message within ${turn.timeoutMs} ms. Raise "timeout" if it needs longer.`;
    const outcome = { kind: 'failure', code: 'timeout', message, retry: true } as const;
    const giveUp = (): void => {
      this.#end(turn, outcome);
      this.#surroundings.onStuck();
    };
    if (!turn.offer && this.#tellCancelled(turn, 'timeout')) {
      turn.overdue = outcome;
      this.#stop(turn);
      turn.stopOtherTimer = setLongTimeout(STOP_GRACE_MS, giveUp);
    } else {
      giveUp();
    }
  }

  #tellCancelled({ id }: Turn, reason: CancelReason): boolean {
    this.#cancelledId = id;
    return this.#surroundings.tellCancelled(id, reason);
  }

  #watchForNoAgent(turn: Turn): void {
    const timer = setInterval(() => {
      if (!turn.offer || this.#surroundings.mayBeTaken()) return;
      const message =
        'This VM has no agent to take the message. Create the VM with a "command" that calls GET /next.';
      this.#end(turn, { kind: 'failure', code: 'no_agent', message, retry: false });
    }, NO_AGENT_WAIT_MS);
    turn.stopOtherTimer = () => {
      clearInterval(timer);
    };
  }

  #end(turn: Turn, outcome: AttemptResult): void {
    turn.outcome = outcome;
    this.#stop(turn);
    turn.settle(outcome);
  }

  #stop(turn: Turn): void {
    turn.stopClock();
    turn.stopOtherTimer();
    this.#surroundings.onEnd(turn.key);
  }
}

function nothing(): void {
  // No timer is running.
}
