import { createHash, randomUUID } from 'node:crypto';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import {
  type AgentRequest,
  type Answer,
  IDLE_STATUS,
  type OperationOf,
  type Report,
  SET_ASIDE,
} from '../../../schemas/guest/agent-requests.js';
import type { TimerEntry } from '../../../schemas/records/agent.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';
import { Timer } from '../../../schemas/values/timers.js';
import { afterFiring, nextDueMs, withTimer } from '../../../src/lifecycle/schedule.js';
import { textAfter } from '../../../src/supervisor/log.js';
import type { GuestLink } from '../../guest/channel/guest-link.js';

/** What `torpor try` shows to its user. A `note` is a hint from Torpor; the rest come from the agent. */
export type AgentOutput =
  | { kind: 'reply' | 'chunk' | 'outbox'; id?: string; data: Buffer }
  | { kind: 'failure'; id: string; code: string; message: string }
  | { kind: 'log' | 'note'; text: string };

type Effect = { state: 'new' | 'unknown' } | { state: 'done'; result: unknown };

/** The result of a request that cannot be answered yet. */
const PENDING = Symbol('pending');

/** Answers an agent's requests for effects, timers and signals as a host would, but with all state in memory. */
export class InMemoryHost {
  /** The key of the signal that the agent is waiting for, if any. */
  waitingFor: string | undefined;
  readonly #salt = randomUUID();
  readonly #effects = new Map<string, Effect>();
  readonly #signals: { key: string; data: unknown }[] = [];
  readonly #waits = new Map<string, unknown>();
  /** The wait of each message that is set aside. */
  readonly #asides = new Map<string, OperationOf<'wait'>>();
  #requests: AgentRequest[] = [];
  #logEnd = 0;
  #timers: TimerEntry[] = [];
  #stopTimer: (() => void) | undefined;

  constructor(
    private readonly link: GuestLink,
    private readonly onOutput: (output: AgentOutput) => void,
    private readonly onTimer: (timer: TimerEntry) => void,
    /** Called when a message that was set aside has its signal, or its time is up. */
    private readonly onReturn: (turn: string) => void,
  ) {}

  /** Runs until the link is closed. It awaits `untilRoom` between polls, so a slow reader holds the agent's calls back. */
  async serve(untilRoom: () => Promise<void>): Promise<never> {
    for (let query = { afterRef: 0, logFrom: 0, seen: IDLE_STATUS }; ;) {
      const { status, open, requests, log } = await this.link.request('poll', query);
      this.showLog(log);
      if (status.sleepAsked && !query.seen.sleepAsked)
        this.onOutput({ kind: 'note', text: 'The agent asks to sleep.' });
      query = { afterRef: requests.at(-1)?.ref ?? query.afterRef, logFrom: log.end, seen: status };
      this.#requests = [...this.#requests, ...requests].filter(({ ref }) => open.includes(ref));
      this.#advance();
      await untilRoom();
    }
  }

  /** Shows the log text that has not been shown yet. If some text before it was dropped, a note says how much. */
  showLog(log: Report['log']): void {
    const unseen = textAfter(log, this.#logEnd);
    const dropped = log.end - unseen.length - Math.max(this.#logEnd, log.from);
    this.#logEnd = Math.max(this.#logEnd, log.end);
    if (dropped > 0) this.onOutput({ kind: 'note', text: `${dropped} characters of the log were dropped.` });
    if (unseen !== '') this.onOutput({ kind: 'log', text: unseen });
  }

  /** Forgets a wait at once, so that its caller need not wait for the next report. */
  dropRequestsOf(turn: string): void {
    this.#requests = this.#requests.filter((request) => request.turn !== turn);
    this.#asides.delete(turn);
    this.#advance();
  }

  signal(key: string, data: unknown): void {
    this.#signals.push({ key, data });
    this.#advance();
  }

  /** Answers every request that can be answered now, fires the timers that are due, and schedules its own next run. */
  #advance(): void {
    const before = this.waitingFor;
    this.waitingFor = undefined;
    this.#requests = this.#requests.filter((request) => {
      try {
        const result = this.#handle(request);
        if (result === PENDING) return true;
        this.#answer({ ref: request.ref, result });
      } catch (error) {
        this.#answer({ ref: request.ref, error: toTorporError(error).toJSON() });
      }
      return false;
    });
    this.#tellUserOfNewWait(before);
    for (const timer of this.#timers.filter(({ dueAt }) => Date.parse(dueAt) <= Date.now())) {
      this.#timers = afterFiring(this.#timers, timer, undefined, Date.now());
      this.onTimer(timer);
    }
    for (const [turn, wait] of this.#asides) {
      if (this.#outcomeOf(turn, wait) === undefined) continue;
      this.#asides.delete(turn);
      this.onReturn(turn);
    }
    const waitsMs = [...this.#requests.map(({ operation }) => operation), ...this.#asides.values()].map(
      (operation) => (operation.op === 'wait' ? operation.untilMs : null) ?? Infinity,
    );
    this.#stopTimer?.();
    const delayMs = Math.min(nextDueMs(this.#timers), ...waitsMs) - Date.now();
    this.#stopTimer = setLongTimeout(delayMs, () => this.#advance(), { keepsProcess: false });
  }

  #answer(answer: Answer): void {
    // It fails only once `torpor try` is ending.
    this.link.request('answer', { answers: [answer] }).catch(() => undefined);
  }

  #tellUserOfNewWait(before: string | undefined): void {
    if (this.waitingFor !== undefined && this.waitingFor !== before)
      this.onOutput({ kind: 'note', text: `The agent waits. Type: /signal ${this.waitingFor} [DATA]` });
  }

  #handle({ ref, turn, operation }: AgentRequest): unknown {
    switch (operation.op) {
      case 'chunk':
      case 'outbox':
        this.onOutput({ kind: operation.op, data: Buffer.from(operation.body, 'base64') });
        return undefined;
      case 'timerSet': {
        const origin = `${turn ?? ref}-${operation.index}`;
        this.#timers = withTimer(this.#timers, { ...operation, origin }, Date.now());
        return undefined;
      }
      case 'timerDelete':
        this.#timers = this.#timers.filter(({ key }) => key !== operation.key);
        return undefined;
      case 'timerList':
        return this.#timers.map((timer) => Timer.parse(timer));
      case 'wait':
        return this.#outcomeOf(turn ?? '', operation) ?? this.#wait(turn ?? '', operation);
      case 'spawn':
      case 'fork':
      case 'deleteChild':
      case 'post':
      case 'answers':
      case 'answerRead':
        throw new TorporError(
          'unsupported',
          '"torpor try" runs one agent alone. Use "torpor up" to call others.',
        );
      case 'effectBegin':
      case 'effectDone':
      case 'effectRelease': {
        const name = `${operation.scope}/${operation.key}`;
        const found = this.#effects.get(name) ?? { state: 'new' };
        const salted = this.#salt + name;
        const idempotencyKey = createHash('sha256').update(salted).digest('hex').slice(0, 32);
        if (found.state === 'done') return { ...found, idempotencyKey };
        const isUndone = operation.op === 'effectRelease' && operation.undone;
        const next: Effect =
          operation.op === 'effectDone'
            ? { state: 'done', result: operation.result }
            : { state: isUndone ? 'new' : 'unknown' };
        this.#effects.set(name, next);
        return { ...(operation.op === 'effectBegin' ? found : next), idempotencyKey };
      }
    }
  }

  #wait(turn: string, wait: OperationOf<'wait'>): unknown {
    if (!wait.aside) {
      this.waitingFor = wait.key;
      return PENDING;
    }
    this.#asides.set(turn, wait);
    this.onOutput({ kind: 'note', text: `The agent sets ${turn} aside. Type: /signal ${wait.key} [DATA]` });
    return SET_ASIDE;
  }

  /** Undefined while the wait has no signal and its time is not up. */
  #outcomeOf(turn: string, { key, index, untilMs }: OperationOf<'wait'>): unknown {
    const waitId = JSON.stringify([turn, key, index]);
    if (this.#waits.has(waitId)) return this.#waits.get(waitId);
    const at = this.#signals.findIndex((signal) => signal.key === key);
    if (at === -1 && Date.now() < (untilMs ?? Infinity)) return undefined;
    const [signal] = at === -1 ? [] : this.#signals.splice(at, 1);
    this.#waits.set(waitId, { timedOut: !signal, data: signal?.data });
    return this.#waits.get(waitId);
  }
}
