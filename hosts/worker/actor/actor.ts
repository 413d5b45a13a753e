import { TorporError } from '../../../schemas/errors.js';
import type { ControlEntry } from '../../../schemas/records.js';
import type { Message } from '../../../src/bus/messages.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import { liveVm } from '../../../src/lifecycle/change.js';
import { type Facts, nextStep, type Step } from '../../../src/lifecycle/next-step.js';
import { wasAnswered } from '../../../src/lifecycle/request-changes.js';
import { parkedUntilMs } from '../../../src/lifecycle/vm-changes.js';
import type { Services } from '../services.js';
import { peekCommand, runCommand } from './commands.js';
import { FencedError, type Ledger } from './ledger.js';
import { makeParts, type Parts } from './parts.js';

/** When the host stops, work in progress gets this long. After that it is captured as it is, and goes on at the next wake. */
const DRAIN_GRACE_MS = 10_000;
/** Losses of the machine that are further apart than this are taken to be unrelated. */
const STABLE_MS = 60_000;

/** What is first in each lane. A parked message is not due before `unparkAtMs`, on the wall clock. */
interface Due {
  command: ControlEntry | undefined;
  message: Message | undefined;
  unparkAtMs: number;
}

/** `asleep` and `awake` are VMs that a stopping host still owns. */
export type Ending = 'released' | 'asleep' | 'awake' | 'fenced';

/** Owns one VM, from the claim until it sleeps with nothing left to do. All its changes come from one loop. */
export class Actor {
  readonly ended: Promise<Ending>;
  readonly #services: Services;
  readonly #parts: Parts;
  readonly #trouble = new Backoff();
  #ending = false;
  #lostAtMs = -Infinity;
  readonly #losses = new Backoff();
  #recoverUnasked = false;
  #drainByMs: number | undefined;
  #lookedAtMs = 0;

  constructor(services: Services, ledger: Ledger) {
    this.#services = services;
    this.#parts = makeParts(services, ledger);
    this.ended = this.#run();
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
    this.#drainByMs = performance.now() + DRAIN_GRACE_MS;
    // Whatever failed before gets one more try.
    this.#parts.capturing.backoff.reset();
    this.#parts.storing.backoff.reset();
    this.#parts.alarm.ring();
  };

  async #run(): Promise<Ending> {
    const { bus, log, stopping } = this.#services;
    const { ledger, compute, execs, inbox, alarm } = this.#parts;
    bus.on('reconnect', this.#onReconnect);
    stopping.addEventListener('abort', this.#onStop);
    if (stopping.aborted) this.#onStop();
    try {
      for (let begun = false; ;) {
        try {
          if (!begun) {
            await compute.adopt();
            await inbox.countStandingReply();
          }
          begun = true;
          const ending = await this.#turn();
          if (ending) return ending;
          this.#trouble.reset();
        } catch (error) {
          if (error instanceof FencedError) return await this.#standDown(error);
          if (bus.closed.aborted || stopping.aborted) return compute.guest ? 'awake' : 'asleep';
          log.error({ err: error, vm: ledger.name }, 'A step failed, and will be tried again.');
          this.#ending = false;
          this.#trouble.fail(performance.now());
          this.#onReconnect();
          alarm.reset();
          await alarm.wait(this.#trouble.readyAtMs);
        }
      }
    } finally {
      this.#ending = true;
      execs.close();
      bus.off('reconnect', this.#onReconnect);
      stopping.removeEventListener('abort', this.#onStop);
    }
  }

  /** Takes in what has happened, and does the one thing that is next. */
  async #turn(): Promise<Ending | undefined> {
    const { ledger, alarm, activity, inbox, execs, storing, timers, waits, calls } = this.#parts;
    alarm.reset();
    await ledger.publish();
    await storing.advance();
    await inbox.advance();
    await execs.advance();
    await timers.advance();
    await waits.advance();
    await calls.advance();
    if ((inbox.turn !== undefined && !calls.parked) || execs.inProgress || calls.status.held)
      activity.stillWorking();
    const [command, head] = await Promise.all([peekCommand(this.#services, this.#parts), inbox.peek()]);
    const vm = liveVm(ledger.record);
    const parkedMs = vm && head ? parkedUntilMs(vm, head.position) : 0;
    const isParked = parkedMs > Date.now();
    const message = isParked ? undefined : head;
    const step = nextStep(ledger.record, this.#facts(command, message));
    return this.#take(step, { command, message, unparkAtMs: isParked ? parkedMs : Infinity });
  }

  #facts(command: ControlEntry | undefined, message: Message | undefined): Facts {
    const { ledger, compute, capturing, storing, inbox, activity, calls } = this.#parts;
    const nowMs = (this.#lookedAtMs = performance.now());
    const busyTurn = inbox.awaitsCapture ? 'answered' : calls.parked ? 'parked' : 'working';
    return {
      nowMs,
      command: command?.command.subject,
      replaying: message !== undefined && wasAnswered(ledger.record, message.position),
      messageTimeUs: message?.position.timeUs,
      machine: compute.status,
      turn: inbox.turn ? busyTurn : 'none',
      held: calls.status.held || nowMs < capturing.reprievedUntilMs,
      sleepAsked: calls.status.sleepAsked,
      activeAtMs: activity.activeAtMs,
      unsaved: activity.unsaved,
      restoreAtMs: Math.max(compute.backoff.readyAtMs, this.#losses.readyAtMs),
      captureAtMs: capturing.backoff.readyAtMs,
      recoverUnasked: this.#recoverUnasked,
      storing: storing.status,
      drainByMs: this.#drainByMs,
    };
  }

  async #take(step: Step, { command, message, unparkAtMs }: Due): Promise<Ending | undefined> {
    const { ledger, alarm, compute, capturing, inbox, calls } = this.#parts;
    // These have recorded their failure, and have a back-off of their own.
    const recorded = (error: unknown): void => {
      ledger.rethrowIfFatal(error);
      if (!(error instanceof TorporError)) throw error;
    };
    switch (step.do) {
      case 'recover':
        await compute.recordLoss(inbox.blameTurn(calls.parked !== undefined));
        this.#countLoss();
        return undefined;
      case 'command':
        if (command) await runCommand(this.#services, this.#parts, command);
        break;
      case 'message':
        if (message) await inbox.work(message);
        break;
      case 'wake':
        this.#recoverUnasked = false;
        await compute.wake().catch(recorded);
        break;
      case 'checkpoint':
        await capturing.checkpoint().catch(recorded);
        break;
      case 'evict':
        await capturing.evict(step.reason, { force: step.reason === 'shutdown' }).catch(recorded);
        break;
      case 'wait':
        await alarm.wait(Math.min(step.untilMs, this.#nextLookMs(unparkAtMs)));
        break;
      case 'leave':
        return compute.guest ? 'awake' : 'asleep';
      case 'release':
        return this.#release(unparkAtMs);
    }
    if (compute.guest) this.#recoverUnasked = false;
    return undefined;
  }

  /** When some part has work again, whatever the step. */
  #nextLookMs(unparkAtMs: number): number {
    const { storing, capturing, timers, calls } = this.#parts;
    const nowMs = performance.now();
    const timerMs = this.#services.stopping.aborted ? Infinity : timers.dueMs;
    return Math.min(
      storing.status === 'failing' ? storing.backoff.readyAtMs : Infinity,
      capturing.reprievedUntilMs > this.#lookedAtMs ? capturing.reprievedUntilMs : Infinity,
      nowMs + Math.min(timerMs, calls.dueMs, unparkAtMs) - Date.now(),
    );
  }

  /** A VM that keeps dying comes back more and more slowly, and only for work. */
  #countLoss(): void {
    const nowMs = performance.now();
    this.#recoverUnasked = nowMs - this.#lostAtMs > STABLE_MS;
    if (this.#recoverUnasked) this.#losses.reset();
    else this.#losses.fail(nowMs);
    this.#lostAtMs = nowMs;
  }

  async #release(unparkAtMs: number): Promise<Ending | undefined> {
    const { ledger, alarm, timers } = this.#parts;
    // A nudge since the lanes were read was a promise to read them again.
    if (alarm.rung) return undefined;
    this.#ending = true;
    await this.#services.step('release:decided', ledger.name);
    await timers.leaveAlarm(unparkAtMs);
    await ledger.release();
    return 'released';
  }

  async #standDown(error: FencedError): Promise<Ending> {
    const { ledger, compute } = this.#parts;
    const { log } = this.#services;
    this.#ending = true;
    log.error(
      { vm: ledger.name },
      `${error.message} Its machine here is stopped. The bus may have lost writes.`,
    );
    await compute.kill().catch((cause: unknown) => {
      log.error({ err: cause, vm: ledger.name }, 'The machine could not be stopped.');
    });
    return 'fenced';
  }
}
