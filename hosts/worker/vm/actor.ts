import { TorporError } from '../../../schemas/errors.js';
import type { ControlEntry, VmRecord } from '../../../schemas/records/vm.js';
import type { Message } from '../../../src/bus/storage/messages.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import { type Change, combine, liveVm } from '../../../src/lifecycle/transitions/change.js';
import { type Facts, idleSinceMs, nextStep, type Step } from '../../../src/lifecycle/next-step.js';
import { wasAnswered } from '../../../src/lifecycle/transitions/requests.js';
import { parkedUntilMs, unplaced } from '../../../src/lifecycle/transitions/vm.js';
import { RENEWALS } from '../fleet/lease.js';
import type { Services } from '../services.js';
import { runCommand } from './commands/commands.js';
import { expire, expiresAtMs, finishDelete } from './commands/delete.js';
import { FencedError, type Ledger } from './owned-record.js';
import { noteWork } from './open-work.js';
import { makeParts, type Parts } from './parts.js';
import { UnplacedError } from './machine/unplaced.js';

/** Losses of the machine that are further apart than this are taken to be unrelated. */
const STABLE_MS = 60_000;

/** What is first in each lane. At `dueAtMs`, on the wall clock, a parked message is due or else the VM expires. */
interface Due {
  command: ControlEntry | undefined;
  message: Message | undefined;
  dueAtMs: number;
}

/** `asleep` and `awake` are VMs that a stopping host still owns. */
export type Ending = 'released' | 'moved' | 'asleep' | 'awake' | 'fenced';

/** Owns one VM, from the claim until it sleeps with nothing left to do. All its changes come from one loop. */
export class Actor {
  readonly ended: Promise<Ending>;
  readonly #parts: Parts;
  readonly #trouble = new Backoff();
  #ending = false;
  #lostAtMs = -Infinity;
  readonly #losses = new Backoff();
  #lookedAtMs = 0;

  constructor(
    private readonly services: Services,
    ledger: Ledger,
  ) {
    this.#parts = makeParts(services, ledger);
    this.ended = this.#run();
  }

  get status(): { record: VmRecord; unstoredSinceMs: number | undefined } {
    return { record: this.#parts.ledger.record, unstoredSinceMs: this.#parts.storing.unstoredSinceMs };
  }

  /** Promises another look at both lanes. False if it is too late for that. */
  nudge(): boolean {
    if (this.#ending) return false;
    const { lanes, alarm } = this.#parts;
    lanes.control.nudge();
    lanes.inbox.nudge();
    alarm.ring();
    return true;
  }

  readonly #onReconnect = (): void => {
    this.#parts.lanes.control.rewind();
    this.#parts.lanes.inbox.rewind();
    this.#parts.alarm.ring();
  };

  readonly #onStop = (): void => {
    // Whatever failed before gets one more try.
    this.#parts.capturing.backoff.reset();
    this.#parts.storing.backoff.reset();
    this.#parts.alarm.ring();
  };

  async #run(): Promise<Ending> {
    const { bus, snapshots, stopping, exiting } = this.services;
    const { ledger, execs, placement } = this.#parts;
    bus.on('reconnect', this.#onReconnect);
    for (const signal of [stopping, exiting]) signal.addEventListener('abort', this.#onStop);
    snapshots.rouse(ledger.name);
    try {
      const ending = await this.#loop();
      if (ending !== 'awake' && ending !== 'asleep') snapshots.rest(ledger.name);
      return ending;
    } finally {
      this.#ending = true;
      execs.close();
      placement.leave();
      bus.off('reconnect', this.#onReconnect);
      for (const signal of [stopping, exiting]) signal.removeEventListener('abort', this.#onStop);
    }
  }

  async #loop(): Promise<Ending> {
    const { bus, log, exiting } = this.services;
    const { ledger, compute, alarm } = this.#parts;
    for (let begun = false; ;) {
      try {
        bus.closed.throwIfAborted();
        if (!begun) await this.#begin();
        begun = true;
        const ending = await this.#turn();
        if (ending) return ending;
        this.#trouble.reset();
      } catch (error) {
        if (error instanceof FencedError) return await this.#standDown(error);
        if (bus.closed.aborted || exiting.aborted) return compute.guest ? 'awake' : 'asleep';
        log.error({ err: error, vm: ledger.name }, 'A step failed, and will be tried again.');
        this.#ending = false;
        this.#trouble.fail(performance.now());
        this.#onReconnect();
        alarm.reset();
        await alarm.wait(this.#trouble.readyAtMs);
      }
    }
  }

  /** Takes up what the last owner left. */
  async #begin(): Promise<void> {
    const { compute, inbox, timers } = this.#parts;
    await timers.load();
    await compute.adopt();
    await inbox.countStandingReply();
    await compute.loseUnstored();
  }

  /** Takes in what has happened, and does the one thing that is next. */
  async #turn(): Promise<Ending | undefined> {
    const { ledger, alarm, inbox, execs, storing, timers, waits, calls, compute, placement } = this.#parts;
    alarm.reset();
    await finishDelete(this.services, this.#parts);
    await ledger.publish();
    await noteWork(this.#parts);
    await storing.advance();
    await inbox.advance();
    await execs.advance();
    await timers.advance();
    await waits.advance();
    await calls.advance();
    await noteWork(this.#parts);
    const [command, head] = await Promise.all([this.#parts.lanes.control.peek(), inbox.peek()]);
    const vm = liveVm(ledger.record);
    const parkedMs = head ? Math.max(vm ? parkedUntilMs(vm, head.position) : 0, inbox.heldUpUntilMs) : 0;
    const isParked = parkedMs > Date.now();
    const message = isParked ? undefined : head;
    const deleteAtMs = vm?.deleteAtMs ?? Infinity;
    const dueAtMs = Math.min(deleteAtMs, isParked ? parkedMs : expiresAtMs(this.#parts));
    const facts = {
      ...this.#facts(command, message),
      expired: !isParked && Date.now() >= dueAtMs,
      overdue: Date.now() >= deleteAtMs,
      squeezed: false,
    };
    if (vm && compute.guest) facts.squeezed = this.services.room.report(ledger.name, idleSinceMs(vm, facts));
    const step = nextStep(ledger.record, facts);
    // Room that it has been given, or its place in the queue, is only for a VM that is about to start.
    if (!compute.guest && !['command', 'message', 'wake'].includes(step.do)) placement.leave();
    try {
      return await this.#take(step, { command, message, dueAtMs });
    } catch (error) {
      if (!(error instanceof UnplacedError)) throw error;
      return this.#findPlace(error);
    }
  }

  async #findPlace({ plan }: UnplacedError): Promise<Ending | undefined> {
    const { ledger, alarm } = this.#parts;
    if (plan.do === 'move') return this.#letGo(plan.host, 0);
    const vm = liveVm(ledger.record);
    const change = vm && plan.until !== 'soon' ? unplaced(vm, plan.reason) : undefined;
    if (change) await ledger.commit(change);
    await alarm.wait(performance.now() + this.services.leaseMs / RENEWALS);
    return undefined;
  }

  #facts(
    command: ControlEntry | undefined,
    message: Message | undefined,
  ): Omit<Facts, 'expired' | 'overdue' | 'squeezed'> {
    const { ledger, compute, capturing, storing, inbox, activity, calls } = this.#parts;
    const { stopping, exiting, drainByMs } = this.services;
    const nowMs = (this.#lookedAtMs = performance.now());
    const busyTurn = inbox.awaitsCapture ? 'answered' : calls.parked ? 'parked' : 'working';
    return {
      nowMs,
      command: command?.command.subject,
      replaying: message !== undefined && wasAnswered(ledger.record, message.position),
      messageSeq: message?.position.seq,
      machine: compute.status,
      turn: inbox.turn ? busyTurn : 'none',
      held: calls.status.held || nowMs < capturing.reprievedUntilMs,
      sleepAsked: calls.status.sleepAsked,
      activeAtMs: activity.activeAtMs,
      unsaved: activity.unsaved,
      changedAtMs: activity.changedAtMs,
      restedAtMs: capturing.restedAtMs,
      restoreAtMs: Math.max(compute.backoff.readyAtMs, this.#losses.readyAtMs),
      captureAtMs: capturing.backoff.readyAtMs,
      storing: storing.status,
      drainByMs: stopping.aborted ? drainByMs() : undefined,
      mayLeave: exiting.aborted,
    };
  }

  async #take(step: Step, { command, message, dueAtMs }: Due): Promise<Ending | undefined> {
    const { ledger, alarm, compute, capturing, inbox, calls } = this.#parts;
    // These have recorded their failure, and have a back-off of their own.
    const recorded = (error: unknown): void => {
      ledger.rethrowIfFatal(error);
      if (!(error instanceof TorporError)) throw error;
    };
    switch (step.do) {
      case 'recover': {
        const isBlameless = calls.parked !== undefined || (await compute.isLostToHost());
        await compute.recordLoss(combine(inbox.blameTurn(isBlameless), this.#countLoss()));
        return undefined;
      }
      case 'command':
        if (command) await runCommand(this.services, this.#parts, command);
        break;
      case 'message':
        if (message) await inbox.work(message);
        break;
      case 'wake':
        await compute.wake().catch(recorded);
        break;
      case 'checkpoint':
      case 'quietCheckpoint':
        await capturing.checkpoint({ isQuiet: step.do === 'quietCheckpoint' }).catch(recorded);
        break;
      case 'evict':
        await capturing.evict(step.reason, { force: step.reason === 'shutdown' }).catch(recorded);
        break;
      case 'wait':
        await alarm.wait(Math.min(step.untilMs, this.#nextLookMs(dueAtMs)));
        break;
      case 'leave':
        return compute.guest ? 'awake' : 'asleep';
      case 'expire':
        await expire(this.services, this.#parts);
        break;
      case 'release':
        // A nudge since the lanes were read was a promise to read them again.
        return alarm.rung ? undefined : this.#letGo(null, dueAtMs);
      case 'handOver':
        return this.#letGo(null, 0);
    }
    return undefined;
  }

  /** When some part has work again, whatever the step. */
  #nextLookMs(dueAtMs: number): number {
    const { storing, capturing, timers, calls } = this.#parts;
    const nowMs = performance.now();
    const timerMs = this.services.stopping.aborted ? Infinity : Math.min(timers.dueMs, dueAtMs);
    return Math.min(
      storing.status === 'failing' ? storing.backoff.readyAtMs : Infinity,
      capturing.reprievedUntilMs > this.#lookedAtMs ? capturing.reprievedUntilMs : Infinity,
      nowMs + Math.min(timerMs, calls.dueMs) - Date.now(),
    );
  }

  /** A VM that was lost is brought back without waiting for work. One that keeps dying waits for it, and ever longer. */
  #countLoss(): Change {
    const nowMs = performance.now();
    const isWakeOwed = nowMs - this.#lostAtMs > STABLE_MS;
    if (isWakeOwed) this.#losses.reset();
    else this.#losses.fail(nowMs);
    this.#lostAtMs = nowMs;
    return { vm: { isWakeOwed } };
  }

  /** The alarm is left first, so that some host looks at the VM by `atMs` whatever happens to this one. */
  async #letGo(owner: string | null, atMs: number): Promise<Ending> {
    const { ledger, timers } = this.#parts;
    this.#ending = true;
    await this.services.step('release:decided', ledger.name);
    await timers.leaveAlarm(atMs);
    if (owner === null && atMs === Infinity && (await this.#isUnused())) await ledger.remove();
    else await ledger.release(owner, { vm: { unplaced: undefined } });
    return owner === null ? 'released' : 'moved';
  }

  /** The name never had a VM, and no message is left that its record's cursor would have to pass over. */
  async #isUnused(): Promise<boolean> {
    const { ledger, lanes } = this.#parts;
    return ledger.record.vm === null && (await lanes.inbox.all().next()).done === true;
  }

  async #standDown(error: FencedError): Promise<Ending> {
    const { ledger, compute } = this.#parts;
    const { log } = this.services;
    this.#ending = true;
    log.error(
      { vm: ledger.name },
      `${error.message} Its machine here is stopped. Another host has taken it, or the bus has lost writes.`,
    );
    await compute.kill().catch((cause: unknown) => {
      log.error({ err: cause, vm: ledger.name }, 'The machine could not be stopped.');
    });
    return 'fenced';
  }
}
