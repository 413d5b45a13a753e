import { hasCode } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { TimerEntry, TimersRecord } from '../../../../schemas/records/agent.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import { vmSender } from '../../../../schemas/values/sender.js';
import { Timer } from '../../../../schemas/values/timers.js';
import { encodeJson, headersFor, type Revised } from '../../../../src/bus/stored.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { afterFiring, nextDueMs, type TimerRequest, withTimer } from '../../../../src/lifecycle/schedule.js';
import { wasAnswered } from '../../../../src/lifecycle/transitions/messages.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { FencedError } from '../owned-record.js';

export type TimersDeps = Pick<ActorServices, 'inbox' | 'log' | 'record' | 'step' | 'stopping'> &
  BusWith<'inbox' | 'timers' | 'wakeUps'>;

/** A VM's timers. Its owner fires them, and stores a wake-up for the next one before it lets the VM go. */
export class Timers {
  readonly #backoff = new Backoff();
  /**
   * A rate limit, so that a VM cannot flood the bus with messages to itself. Each firing adds `timerLeastMs`, and a
   * quiet VM saves up for a burst of `LIMITS.timers` firings.
   */
  #throttledUntilMs = 0;
  #stored: Revised<TimersRecord> | undefined;

  constructor(private readonly deps: TimersDeps) {}

  /** When the next timer may fire, on the wall clock. */
  get dueAtMs(): number {
    return Math.max(nextDueMs(this.#timers), this.#backoff.readyAtMs, this.#throttledUntilMs);
  }

  list(): Timer[] {
    return this.#timers.map((timer) => Timer.parse(timer));
  }

  set(request: TimerRequest): Promise<void> {
    return this.#save(withTimer(this.#timers, request, Date.now()));
  }

  /** Deletes one timer, or all. A message that a timer has already put in the inbox still comes. */
  async delete(key?: string): Promise<void> {
    const others = this.#timers.filter((timer) => timer.key !== (key ?? timer.key));
    if (others.length < this.#timers.length) await this.#save(others);
  }

  /** Call `load()` before any other method. */
  async load(): Promise<void> {
    this.#stored = await this.deps.bus.timers.get(this.deps.record.name);
  }

  async advance(): Promise<void> {
    const { log, stopping } = this.deps;
    if (stopping.aborted || Date.now() < this.dueAtMs) return;
    const due = this.#timers.filter(({ dueAt }) => Date.parse(dueAt) <= Date.now());
    try {
      for (const timer of due.sort((a, b) => Date.parse(a.dueAt) - Date.parse(b.dueAt)))
        await this.#fire(timer);
      this.#backoff.reset();
    } catch (error) {
      if (!hasCode(error, 'queue_full')) throw error;
      if (this.#backoff.readyAtMs === 0)
        log.warn({ err: error, vm: this.deps.record.name }, 'A timer waits for room in the inbox.');
      this.#backoff.fail(Date.now());
    }
  }

  /** Has some host take the VM up again at its next timer, or at `alsoAtMs` if that is sooner. */
  async storeWakeUp(alsoAtMs: number): Promise<void> {
    const { name, epoch } = this.deps.record.value;
    const atMs = Math.min(this.dueAtMs, alsoAtMs);
    if (atMs !== Infinity) await this.deps.bus.wakeUps.scheduleVm(name, epoch, atMs);
  }

  /** Puts the timer's message in the inbox. Its id is fixed, so a second firing after a crash is dropped as a repeat. */
  async #fire(timer: TimerEntry): Promise<void> {
    const { bus, step } = this.deps;
    const { name, vm, value } = this.deps.record;
    const { key, origin, fired, contentType } = timer;
    this.#throttledUntilMs =
      Math.max(this.#throttledUntilMs, Date.now() - LIMITS.timers * LIMITS.timerLeastMs) +
      LIMITS.timerLeastMs;
    let { lastSeq } = timer;
    const last = lastSeq === undefined ? undefined : await bus.inbox.get(lastSeq);
    // A recurring timer has one message in the inbox at a time, however slow the agent is.
    if (!last || bus.inbox.nameOf(last) !== name || wasAnswered(value, last.position)) {
      const id = `timer-${sha256(encodeJson([vm.uid, key, origin])).slice(0, 24)}-${fired}`;
      const headers: HeaderList = [...headersFor({ id, sender: vmSender(name) }), [HEADER.timer, key]];
      if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
      lastSeq = await bus.inbox.sendOverBudget(name, Buffer.from(timer.body, 'base64'), headers);
      this.deps.inbox.nudge();
      await step('timer:fired', name);
    }
    await this.#save(afterFiring(this.#timers, timer, lastSeq, Date.now()));
  }

  get #timers(): TimerEntry[] {
    const stored = this.#stored?.value;
    return stored && stored.uid === this.deps.record.liveVm?.uid ? stored.timers : [];
  }

  async #save(timers: TimerEntry[]): Promise<void> {
    const { name, vm } = this.deps.record;
    const value: TimersRecord = { ...this.#stored?.value, format: 1, uid: vm.uid, timers };
    const revision = await this.deps.bus.timers.put(name, value, this.#stored?.revision ?? 0);
    if (revision === undefined) throw new FencedError(`The timers of ${name} changed under its owner.`);
    this.#stored = { value, revision };
  }
}
