import { messageOf, TorporError } from '../../../../schemas/errors.js';
import { positionKey } from '../../../../schemas/records/position.js';
import type { Parked } from '../../../../schemas/records/vm.js';
import { liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import {
  type AgentRequest,
  type GuestStatus,
  QUIET,
  type Report,
} from '../../../../schemas/guest/agent-requests.js';
import { Feed } from '../../intake/feed.js';
import { Job } from '../job.js';
import type { Parts } from '../parts.js';
import type { Turn } from '../messages/turn.js';

/** How often a request is looked at again while another VM performs its effect, or its signal is still queued. */
const RETRY_MS = 500;
const LATER = Symbol('later');

type Needs = Pick<
  Parts,
  'ledger' | 'alarm' | 'activity' | 'compute' | 'inbox' | 'effects' | 'timers' | 'waits' | 'output'
>;

/** Serves what the agent asks of its host. It is done in the actor's loop, so it races with no command or capture. */
export class AgentCalls {
  readonly #retryAtMs = new WeakMap<AgentRequest, number>();
  #feed: Feed | undefined;
  #poll: Job<Report> | undefined;
  #parked: (Parked & { ref: number }) | undefined;
  /** The keys that it went to sleep waiting for. After a wake they count until the guest has reported. */
  #sleptOn: string[] = [];
  #cancelled: string | undefined;
  #dueMs = Infinity;

  constructor(private readonly parts: Needs) {}

  get status(): GuestStatus {
    return this.#feed?.status ?? QUIET;
  }

  /** The wait that the turn is in. It stays while a lost machine is being recorded. */
  get parked(): Parked | undefined {
    const parked = this.#parked;
    if (!parked || this.parts.inbox.turn?.key !== positionKey(parked.position)) return undefined;
    return { position: parked.position, keys: parked.keys, untilMs: parked.untilMs };
  }

  /** On the wall clock: when there is something to do, even if nothing is heard. */
  get dueMs(): number {
    return this.#dueMs;
  }

  /** Whether the agent waits for a signal with this key, awake or asleep. */
  isAwaited(key: string): boolean {
    const open = [...(this.#feed?.requests.values() ?? [])];
    return (
      this.#sleptOn.includes(key) ||
      open.some(({ operation }) => operation.op === 'wait' && operation.key === key)
    );
  }

  /** Whether the turn's wait, if it is in one, is all that a frozen guest has open. */
  isSettled({ open }: Report): boolean {
    return open.join() === (this.parked ? String(this.#parked?.ref) : '');
  }

  isStillParked({ open }: Report): boolean {
    return this.#parked !== undefined && open.includes(this.#parked.ref);
  }

  async advance(): Promise<void> {
    const { ledger, compute, alarm, activity, output } = this.parts;
    const { guest } = compute;
    this.#dueMs = Infinity;
    if (guest !== this.#feed?.guest) {
      this.#feed = guest && new Feed(guest);
      this.#poll = this.#cancelled = undefined;
    }
    const feed = this.#feed;
    if (!feed) {
      this.#sleptOn = liveVm(ledger.record)?.parked?.keys ?? [];
      return;
    }
    const outcome = this.#poll?.outcome;
    if (outcome?.ok === false) {
      feed.guest.giveUp(messageOf(outcome.error));
      return;
    }
    if (outcome) {
      await output.log(outcome.value.log);
      if (outcome.value.status.held !== feed.status.held) activity.worked();
      feed.take(outcome.value);
      this.#sleptOn = [];
      this.#poll = undefined;
    }
    await this.#cancelIfOver(feed);
    await this.#serve(feed);
    this.#poll ??= new Job(feed.next(), alarm);
  }

  /** For the time in which the agent's suspend hooks run. */
  async serveUntil(work: Promise<void>): Promise<void> {
    const { alarm } = this.parts;
    const job = new Job(work, alarm);
    for (;;) {
      alarm.reset();
      await this.advance();
      if (job.outcome) return work;
      await alarm.wait(performance.now() + RETRY_MS);
    }
  }

  /** A message can be cancelled while the VM that was working on it sleeps. */
  async #cancelIfOver({ guest, status: { caughtTurn } }: Feed): Promise<void> {
    if (caughtTurn === null || caughtTurn === this.#cancelled) return;
    const head = await this.parts.inbox.peek();
    if (head && positionKey(head.position) === caughtTurn) return;
    this.#cancelled = caughtTurn;
    guest.watch(guest.link.request('cancel', { key: caughtTurn }), 0).catch(() => undefined);
  }

  async #serve(feed: Feed): Promise<void> {
    const { ledger, activity, inbox } = this.parts;
    const parkedRef = (): number | undefined => this.parked && this.#parked?.ref;
    const before = parkedRef();
    this.#parked = undefined;
    for (const request of [...feed.requests.values()]) {
      const { ref } = request;
      const turn = request.turn === null ? undefined : inbox.turn;
      // After a restore, its message has yet to be delivered again, or cancelled.
      if (request.turn !== (turn?.key ?? null)) continue;
      try {
        const result = await this.#handle(request, turn);
        if (result === LATER) continue;
        feed.answer({ ref, result });
      } catch (error) {
        ledger.rethrowIfFatal(error);
        if (!(error instanceof TorporError)) throw error;
        feed.answer({ ref, error: error.toJSON() });
      }
      activity.stillWorking();
    }
    feed.guest.setParked(this.parked !== undefined);
    if (parkedRef() !== before) activity.worked();
  }

  async #handle(request: AgentRequest, turn: Turn | undefined): Promise<unknown> {
    const { ledger, effects, timers, waits, output } = this.parts;
    const { ref, operation } = request;
    const origin = turn?.key ?? `r${runOf(ledger.vm)}-${ref}`;
    // All that a replayed message said or set was done before it was answered.
    const isNews = !turn?.isReplay;
    switch (operation.op) {
      case 'chunk':
        return turn && isNews ? output.chunk(operation, turn) : undefined;
      case 'outbox':
        return isNews ? output.outbox(operation, origin, turn) : undefined;
      case 'timerSet': {
        const { key, schedule, body, contentType, index } = operation;
        return isNews
          ? timers.set({ key, schedule, body, contentType, origin: `${origin}-${index}` })
          : undefined;
      }
      case 'timerDelete':
        return isNews ? timers.delete(operation.key) : undefined;
      case 'timerList':
        return timers.list();
      case 'wait': {
        if (!turn) throw new TorporError('conflict', 'Only a message in progress can wait.');
        const ending = await waits.end(operation, turn);
        if (ending) return ending;
        this.#parked = {
          ref,
          position: turn.message.position,
          keys: [operation.key],
          untilMs: operation.untilMs,
        };
        const untilMs = operation.untilMs ?? Infinity;
        return this.#later(untilMs > Date.now() ? untilMs : Date.now() + RETRY_MS);
      }
      case 'effectBegin': {
        const retryAtMs = this.#retryAtMs.get(request) ?? 0;
        if (Date.now() < retryAtMs) return this.#later(retryAtMs);
        this.#retryAtMs.set(request, Date.now() + RETRY_MS);
        return (await effects.begin(operation, ref, turn)) ?? this.#later(Date.now() + RETRY_MS);
      }
      case 'effectDone':
        return effects.finish(operation);
      case 'effectRelease':
        return effects.release(operation);
    }
  }

  #later(atMs: number): typeof LATER {
    this.#dueMs = Math.min(this.#dueMs, atMs);
    return LATER;
  }
}
