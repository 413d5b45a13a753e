import { randomUUID } from 'node:crypto';
import type { AlarmRecord, TimerEntry, TimersRecord } from '../../../../schemas/records/agent.js';
import { hasCode } from '../../../../schemas/errors.js';
import { HEADER, type HeaderList } from '../../../../schemas/values/headers.js';
import { LIMITS } from '../../../../schemas/limits.js';
import { Timer } from '../../../../schemas/values/timers.js';
import type { Lane } from '../../../../src/bus/repositories/lane.js';
import { append, encodeJson, getMessage } from '../../../../src/bus/storage/messages.js';
import { STREAM } from '../../../../src/bus/streams/definitions.js';
import { subjects } from '../../../../src/bus/streams/subjects.js';
import { type Revised, timerTable } from '../../../../src/bus/storage/table.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { wasAnswered } from '../../../../src/lifecycle/transitions/requests.js';
import { afterFiring, nextDueMs, type TimerOrder, withTimer } from '../../../../src/lifecycle/schedule.js';
import { sha256 } from '../../../snapshots/format/manifest.js';
import type { Services } from '../../services.js';
import { FencedError, type Ledger } from '../owned-record.js';

/** A VM's timers. Its owner fires them, and before it lets go, leaves an alarm on the bus for the next. */
export class Timers {
  readonly #backoff = new Backoff();
  /** Each firing costs a second, so that a VM cannot flood the bus with messages to itself. */
  #paidUntilMs = 0;
  #stored: Revised<TimersRecord | undefined> | undefined;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
    private readonly inbox: Lane,
  ) {}

  /** On the wall clock. */
  get dueMs(): number {
    return Math.max(nextDueMs(this.#timers), this.#backoff.readyAtMs, this.#paidUntilMs);
  }

  list(): Timer[] {
    return this.#timers.map((timer) => Timer.parse(timer));
  }

  set(order: TimerOrder): Promise<void> {
    return this.#save(withTimer(this.#timers, order, Date.now()));
  }

  /** One, or all. A message that it has already put in the inbox still comes. */
  async delete(key?: string): Promise<void> {
    const others = this.#timers.filter((timer) => timer.key !== (key ?? timer.key));
    if (others.length < this.#timers.length) await this.#save(others);
  }

  /** Comes before all else. */
  async load(): Promise<void> {
    this.#stored = (await timerTable(this.services.bus).get(this.ledger.name)) ?? {
      value: undefined,
      revision: 0,
    };
  }

  async advance(): Promise<void> {
    const { log, stopping } = this.services;
    if (stopping.aborted || Date.now() < this.dueMs) return;
    const due = this.#timers.filter(({ dueAt }) => Date.parse(dueAt) <= Date.now());
    try {
      for (const timer of due.sort((a, b) => Date.parse(a.dueAt) - Date.parse(b.dueAt)))
        await this.#fire(timer);
      this.#backoff.reset();
    } catch (error) {
      if (!hasCode(error, 'queue_full')) throw error;
      if (this.#backoff.readyAtMs === 0)
        log.warn({ err: error, vm: this.ledger.name }, 'A timer waits for room in the inbox.');
      this.#backoff.fail(Date.now());
    }
  }

  /** Has some host take the VM up again at its next timer, or at `alsoAtMs` if that is sooner. */
  async leaveAlarm(alsoAtMs: number): Promise<void> {
    const { name, epoch } = this.ledger.record;
    const alarm: AlarmRecord = { format: 1, vm: name, epoch, atMs: Math.min(this.dueMs, alsoAtMs) };
    if (alarm.atMs === Infinity) return;
    await append(
      this.services.bus,
      subjects.alarm(name),
      encodeJson(alarm),
      [],
      `${name}-${epoch}-${alarm.atMs}`,
    );
  }

  /** The message's id is fixed, so a timer that fires again after a crash is a repeat, and does no work. */
  async #fire(timer: TimerEntry): Promise<void> {
    const { bus, step } = this.services;
    const { name, vm, record } = this.ledger;
    const { key, origin, fired, contentType } = timer;
    this.#paidUntilMs =
      Math.max(this.#paidUntilMs, Date.now() - LIMITS.timers * LIMITS.timerLeastMs) + LIMITS.timerLeastMs;
    let { lastSeq } = timer;
    const last = lastSeq === undefined ? undefined : await getMessage(bus, STREAM.inbox, { seq: lastSeq });
    // A recurring timer has one message in the inbox at a time, however slow the agent is.
    if (last?.subject !== subjects.inbox(name) || wasAnswered(record, last.position)) {
      const id = `timer-${sha256(encodeJson([vm.uid, key, origin])).slice(0, 24)}-${fired}`;
      const headers: HeaderList = [
        [HEADER.id, id],
        [HEADER.timer, key],
      ];
      if (contentType !== undefined) headers.push([HEADER.contentType, contentType]);
      // Not `id`: a cluster would take a later try for a duplicate of one that a full inbox had refused.
      lastSeq = await append(
        bus,
        subjects.inbox(name),
        Buffer.from(timer.body, 'base64'),
        headers,
        randomUUID(),
      );
      this.inbox.nudge();
      await step('timer:fired', name);
    }
    await this.#save(afterFiring(this.#timers, timer, lastSeq, Date.now()));
  }

  get #timers(): TimerEntry[] {
    const stored = this.#stored?.value;
    return stored && stored.uid === liveVm(this.ledger.record)?.uid ? stored.timers : [];
  }

  async #save(timers: TimerEntry[]): Promise<void> {
    const { name, vm } = this.ledger;
    const value: TimersRecord = { ...this.#stored?.value, format: 1, uid: vm.uid, timers };
    const revision = await timerTable(this.services.bus).put(name, value, this.#stored?.revision ?? 0);
    if (revision === undefined) throw new FencedError(`The timers of ${name} changed under its owner.`);
    this.#stored = { value, revision };
  }
}
