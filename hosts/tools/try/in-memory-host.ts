import { createHash, randomUUID } from 'node:crypto';
import type { TimerEntry } from '../../../schemas/records/agent.js';
import { after } from '../../../schemas/values/duration.js';
import { toTorporError } from '../../../schemas/errors.js';
import { Timer } from '../../../schemas/values/timers.js';
import { afterFiring, nextDueMs, withTimer } from '../../../src/lifecycle/schedule.js';
import { type AgentRequest, QUIET } from '../../../schemas/guest/agent-requests.js';
import type { Core } from '../../guest/supervisor/core.js';

export type Happening =
  | { kind: 'reply' | 'chunk' | 'outbox'; id?: string; data: Buffer }
  | { kind: 'failure'; id: string; code: string; message: string }
  | { kind: 'log' | 'note'; text: string };

const LATER = Symbol('later');

/** What a host and its bus do for an agent, in memory. */
export class Desk {
  /** The key of the wait that the turn is in. */
  waitingFor: string | undefined;
  readonly #salt = randomUUID();
  readonly #effects = new Map<string, { state: 'new' | 'unknown' | 'done'; result?: unknown }>();
  readonly #signals: { key: string; data: unknown }[] = [];
  readonly #waits = new Map<string, unknown>();
  #requests: AgentRequest[] = [];
  #timers: TimerEntry[] = [];
  #stopTimer: (() => void) | undefined;

  constructor(
    private readonly core: Core,
    private readonly tell: (happening: Happening) => void,
    private readonly onTimer: (timer: TimerEntry) => void,
  ) {}

  async serve(): Promise<never> {
    for (let asked = { afterRef: 0, logFrom: 0, seen: QUIET }; ;) {
      const { status, open, requests, log } = await this.core.poll(asked);
      if (status.sleepAsked && !asked.seen.sleepAsked)
        this.tell({ kind: 'note', text: 'The agent asks to sleep.' });
      asked = { afterRef: requests.at(-1)?.ref ?? asked.afterRef, logFrom: log.end, seen: status };
      this.#requests = [...this.#requests, ...requests].filter(({ ref }) => open.includes(ref));
      this.#advance();
    }
  }

  signal(key: string, data: unknown): void {
    this.#signals.push({ key, data });
    this.#advance();
  }

  #advance(): void {
    const before = this.waitingFor;
    this.waitingFor = undefined;
    this.#requests = this.#requests.filter((request) => {
      try {
        const result = this.#handle(request);
        if (result === LATER) return true;
        this.core.answer([{ ref: request.ref, result }]);
      } catch (error) {
        this.core.answer([{ ref: request.ref, error: toTorporError(error).toJSON() }]);
      }
      return false;
    });
    this.#noteWait(before);
    for (const timer of this.#timers.filter(({ dueAt }) => Date.parse(dueAt) <= Date.now())) {
      this.#timers = afterFiring(this.#timers, timer, undefined, Date.now());
      this.onTimer(timer);
    }
    const waitsMs = this.#requests.map(
      ({ operation }) => (operation.op === 'wait' ? operation.untilMs : null) ?? Infinity,
    );
    this.#stopTimer?.();
    this.#stopTimer = after(
      Math.min(nextDueMs(this.#timers), ...waitsMs) - Date.now(),
      () => {
        this.#advance();
      },
      { keepsProcess: false },
    );
  }

  #noteWait(before: string | undefined): void {
    if (this.waitingFor !== undefined && this.waitingFor !== before)
      this.tell({ kind: 'note', text: `The agent waits. Type: /signal ${this.waitingFor} [DATA]` });
  }

  #handle({ ref, turn, operation }: AgentRequest): unknown {
    switch (operation.op) {
      case 'chunk':
      case 'outbox':
        this.tell({ kind: operation.op, data: Buffer.from(operation.body, 'base64') });
        return undefined;
      case 'timerSet':
        this.#timers = withTimer(
          this.#timers,
          { ...operation, origin: `${turn ?? ref}-${operation.index}` },
          Date.now(),
        );
        return undefined;
      case 'timerDelete':
        this.#timers = this.#timers.filter(({ key }) => key !== operation.key);
        return undefined;
      case 'timerList':
        return this.#timers.map((timer) => Timer.parse(timer));
      case 'wait':
        return this.#wait(JSON.stringify([turn, operation.key, operation.index]), operation);
      case 'effectBegin':
      case 'effectDone':
      case 'effectRelease': {
        const name = `${operation.scope}/${operation.key}`;
        const found = this.#effects.get(name) ?? { state: 'new' };
        const idempotencyKey = createHash('sha256')
          .update(this.#salt + name)
          .digest('hex')
          .slice(0, 32);
        if (found.state === 'done') return { ...found, idempotencyKey };
        if (operation.op === 'effectDone')
          this.#effects.set(name, { state: 'done', result: operation.result });
        else
          this.#effects.set(name, {
            state: operation.op === 'effectRelease' && operation.undone ? 'new' : 'unknown',
          });
        return { ...(operation.op === 'effectBegin' ? found : this.#effects.get(name)), idempotencyKey };
      }
    }
  }

  #wait(name: string, { key, untilMs }: { key: string; untilMs: number | null }): unknown {
    if (this.#waits.has(name)) return this.#waits.get(name);
    const at = this.#signals.findIndex((signal) => signal.key === key);
    if (at === -1 && Date.now() < (untilMs ?? Infinity)) {
      this.waitingFor = key;
      return LATER;
    }
    const [signal] = at === -1 ? [] : this.#signals.splice(at, 1);
    this.#waits.set(name, { timedOut: !signal, data: signal?.data });
    return this.#waits.get(name);
  }
}
