import type { SendSignal } from '../../../../schemas/commands/vm/signal.js';
import { messageOf, TorporError } from '../../../../schemas/errors.js';
import {
  type AgentRequest,
  type GuestStatus,
  IDLE_STATUS,
  type OperationOf,
  type Report,
} from '../../../../schemas/guest/agent-requests.js';
import type { CallResult } from '../../../../schemas/guest/protocol.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { isSamePosition } from '../../../../schemas/records/position.js';
import type { Parked } from '../../../../schemas/records/vm.js';
import { runOf } from '../../../../src/lifecycle/transitions/vm.js';
import { ReportPoller } from '../../machines/report-poller.js';
import type { ActorServices } from '../actor-services.js';
import { Job } from '../job.js';
import type { EvictedAgent } from '../machine/capturer.js';
import type { VmMachine } from '../machine/machine.js';
import type { Messages } from '../messages/messages.js';
import { turnKeyOf } from '../messages/returns.js';
import type { Turn } from '../messages/turn.js';
import { Asides, type AsidesDeps } from './asides.js';
import { Effects, type EffectsDeps } from './effects.js';
import { OtherAgents, type OtherAgentsDeps } from './other-agents.js';
import { Output, type OutputDeps } from './output.js';
import { RestartEvents } from './restart-events.js';
import { Timers, type TimersDeps } from './timers.js';
import { Waits, type WaitsDeps } from './waits.js';

/** How often a request is looked at again while another VM performs its effect, or its signal is still queued. */
const RETRY_MS = 500;
const LATER = Symbol('later');

type HelperDeps = EffectsDeps & TimersDeps & WaitsDeps & OutputDeps & AsidesDeps & OtherAgentsDeps;
interface AgentCallsDeps extends HelperDeps, Pick<ActorServices, 'activity' | 'doorbell'> {
  machine: Pick<VmMachine, 'guest'>;
  messages: Pick<Messages, 'turn' | 'peek'>;
}

/** The actor's unit that serves what the agent asks of its host. It runs in the loop, so it races with nothing. */
export class AgentCalls {
  readonly effects: Effects;
  readonly timers: Timers;
  readonly output: Output;
  readonly #waits: Waits;
  readonly #asides: Asides;
  readonly #others: OtherAgents;
  readonly #restarts: RestartEvents;
  readonly #retryAtMs = new WeakMap<AgentRequest, number>();
  #poller: ReportPoller | undefined;
  #poll: Job<Report> | undefined;
  /** The open waits of the turn, and what they wait for together. */
  #parked: { refs: number[]; wait: Parked } | undefined;
  /** The signal keys that the agent went to sleep waiting for. After a wake they count until the guest has reported. */
  #keysAwaitedAsleep: string[] = [];
  #cancelledTurn: string | undefined;
  #requestDueAtMs = Infinity;

  constructor(private readonly deps: AgentCallsDeps) {
    this.effects = new Effects(deps);
    this.timers = new Timers(deps);
    this.#waits = new Waits(deps);
    this.#asides = new Asides(deps, this.#waits);
    this.#others = new OtherAgents(deps);
    this.#restarts = new RestartEvents(deps);
    this.output = new Output(deps);
  }

  get status(): GuestStatus {
    return this.#poller?.status ?? IDLE_STATUS;
  }

  /** What the current turn waits for. Still set after a machine's loss, so that the turn is not blamed. */
  get parked(): Parked | undefined {
    const wait = this.#parked?.wait;
    const position = this.deps.messages.turn?.message.position;
    return wait && position && isSamePosition(position, wait.position) ? wait : undefined;
  }

  /** When, on the wall clock, a timer, an open request or an event needs the loop even if the guest reports nothing. */
  get dueAtMs(): number {
    const timersAtMs = this.deps.stopping.aborted
      ? Infinity
      : Math.min(this.timers.dueAtMs, this.#asides.dueAtMs);
    const restartsAtMs = Date.now() + this.#restarts.dueAtMs - performance.now();
    return Math.min(timersAtMs, this.#requestDueAtMs, restartsAtMs);
  }

  async advance(): Promise<void> {
    await this.timers.advance();
    await this.#waits.advance();
    await this.#asides.advance();
    await this.#others.posts.advance();
    await this.#serveGuest();
    await this.#restarts.advance();
  }

  /** Notes that another agent may have answered. */
  nudge(): void {
    this.#others.posts.nudge();
  }

  /** Has some host take the VM up again at its next timer or time-out, or at `alsoAtMs` if that is sooner. */
  storeWakeUp(alsoAtMs: number): Promise<void> {
    return this.timers.storeWakeUp(Math.min(alsoAtMs, this.#asides.dueAtMs));
  }

  close(): void {
    this.#others.close();
  }

  /** Runs `vm.signal`. The agent may be waiting for the key, awake or asleep. */
  signal(body: SendSignal, cause: Cause): Promise<void> {
    const open = [...(this.#poller?.requests.values() ?? [])];
    const isOpen = open.some(({ operation }) => operation.op === 'wait' && operation.key === body.key);
    const keys = [...this.#keysAwaitedAsleep, ...this.#asides.keys];
    return this.#waits.signal(body, cause, isOpen || keys.includes(body.key));
  }

  /** What a frozen guest's report shows of the agent's work. A turn that only waits is not busy. */
  workIn({ status, open, isResuming }: CallResult<'freeze'>): ReturnType<EvictedAgent['workIn']> {
    const { parked } = this;
    const refs = (parked && this.#parked?.refs) ?? [];
    const caught = this.deps.messages.turn !== undefined;
    const hasOtherCalls = open.join() !== refs.join();
    const isBusy = status.held || isResuming || hasOtherCalls || (caught && !parked);
    return { isBusy, parked: refs.every((ref) => open.includes(ref)) ? parked : undefined, caught };
  }

  /** Serves the agent's calls until `work` ends, as while its suspend hooks run. */
  async serveUntil(work: Promise<void>): Promise<void> {
    const { doorbell } = this.deps;
    const job = new Job(work, doorbell);
    for (;;) {
      doorbell.reset();
      await this.#serveGuest();
      if (job.result) return work;
      await doorbell.wait(performance.now() + RETRY_MS);
    }
  }

  /** Takes in the guest's latest report, answers its requests, and asks for the next report. */
  async #serveGuest(): Promise<void> {
    const { record, machine, doorbell, activity } = this.deps;
    const { guest } = machine;
    this.#requestDueAtMs = Infinity;
    if (guest !== this.#poller?.guest) {
      this.#poller = guest && new ReportPoller(guest);
      this.#poll = this.#cancelledTurn = undefined;
    }
    const poller = this.#poller;
    if (!poller) {
      this.#keysAwaitedAsleep = record.liveVm?.parked?.keys ?? [];
      return;
    }
    const polled = this.#poll?.result;
    if (polled?.status === 'rejected') {
      poller.guest.giveUp(messageOf(polled.reason));
      return;
    }
    if (polled) {
      await this.output.log(polled.value.log);
      if (polled.value.status.held !== poller.status.held) activity.worked();
      poller.apply(polled.value);
      this.#restarts.note(poller.guest, poller.status.restarts);
      this.#keysAwaitedAsleep = [];
      this.#poll = undefined;
    }
    await this.#cancelIfOver(poller);
    this.#asides.cancelEnded(poller);
    await this.#answerRequests(poller);
    this.#poll ??= new Job(poller.next(), doorbell);
  }

  /** Tells a restored guest to drop its turn if the message has ended, as when it was cancelled while the VM slept. */
  async #cancelIfOver({ guest, status: { caughtTurn } }: ReportPoller): Promise<void> {
    if (caughtTurn === null || caughtTurn === this.#cancelledTurn) return;
    const head = await this.deps.messages.peek();
    if (head && turnKeyOf(head) === caughtTurn) return;
    this.#cancelledTurn = caughtTurn;
    guest.giveUpIfHung(guest.link.request('cancel', { key: caughtTurn }), 0).catch(() => undefined);
  }

  async #answerRequests(poller: ReportPoller): Promise<void> {
    const { record, activity, messages } = this.deps;
    const parkedRefs = (): string | undefined => this.parked && this.#parked?.refs.join();
    const before = parkedRefs();
    this.#parked = undefined;
    for (const request of [...poller.requests.values()]) {
      const { ref } = request;
      const turn = request.turn === null ? undefined : messages.turn;
      // After a restore, the request's message has yet to be delivered again, or cancelled.
      if (request.turn !== (turn?.key ?? null)) continue;
      try {
        const result = await this.#handle(request, turn);
        if (result === LATER) continue;
        poller.answer({ ref, result });
      } catch (error) {
        record.rethrowIfFatal(error);
        if (!(error instanceof TorporError)) throw error;
        poller.answer({ ref, error: error.toJSON() });
      }
      activity.stillWorking();
    }
    poller.guest.setParked(this.parked !== undefined);
    if (parkedRefs() !== before) activity.worked();
  }

  async #handle(request: AgentRequest, turn: Turn | undefined): Promise<unknown> {
    const { effects, timers } = this;
    const { ref, operation } = request;
    const origin = turn?.key ?? `r${runOf(this.deps.record.vm)}-${ref}`;
    // A replay's chunks, outbox messages and timer changes are skipped: they were made before its first answer.
    const isFirstRun = !turn?.isReplay;
    switch (operation.op) {
      case 'chunk':
        return turn && isFirstRun ? this.output.chunk(operation, turn) : undefined;
      case 'outbox':
        return isFirstRun ? this.output.outbox(operation, origin, turn) : undefined;
      case 'timerSet': {
        const { key, schedule, body, contentType, index } = operation;
        const timer = { key, schedule, body, contentType, origin: `${origin}-${index}` };
        return isFirstRun ? timers.set(timer) : undefined;
      }
      case 'timerDelete':
        return isFirstRun ? timers.delete(operation.key) : undefined;
      case 'timerList':
        return timers.list();
      case 'wait':
      case 'answers': {
        if (!turn) throw new TorporError('conflict', 'Only a message in progress can wait.');
        const ending = await (operation.op === 'wait'
          ? this.#waits.end(operation, turn)
          : this.#waits.endAnswers(operation, turn, () => this.#others.posts.haveEnded(operation.posts)));
        return ending ?? this.#park(ref, operation, turn);
      }
      case 'spawn':
      case 'fork':
      case 'deleteChild':
      case 'post': {
        const done = await this.#others.run(request, operation, turn);
        return done ? done.result : LATER;
      }
      case 'answerRead':
        return this.#others.posts.read(operation);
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

  /** Leaves a wait open, and adds it to what the turn waits for. */
  #park(ref: number, operation: OperationOf<'wait' | 'answers'>, { message }: Turn): typeof LATER {
    const { refs = [], wait: before } = this.#parked ?? {};
    const untilMs = Math.min(operation.untilMs ?? Infinity, before?.untilMs ?? Infinity);
    const wait: Parked = {
      position: message.position,
      ...before,
      keys: operation.op === 'wait' ? [operation.key] : (before?.keys ?? []),
      ...(operation.op === 'answers' && { answers: [...(before?.answers ?? []), operation.posts] }),
      untilMs: untilMs === Infinity ? null : untilMs,
    };
    this.#parked = { refs: [...refs, ref], wait };
    return this.#later(untilMs > Date.now() ? untilMs : Date.now() + RETRY_MS);
  }

  /** Leaves a request open, and has the loop look at it again by `atMs`. */
  #later(atMs: number): typeof LATER {
    this.#requestDueAtMs = Math.min(this.#requestDueAtMs, atMs);
    return LATER;
  }
}
