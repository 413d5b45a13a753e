import { TorporError } from '../../../schemas/errors.js';
import type { ControlEntry } from '../../../schemas/records.js';
import type { Message } from '../../../src/bus/messages.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import { type Facts, nextStep, type Step } from '../../../src/lifecycle/next-step.js';
import { wasAnswered } from '../../../src/lifecycle/request-changes.js';
import type { Services } from '../services.js';
import { peekCommand, runCommand } from './commands.js';
import { FencedError, type Ledger } from './ledger.js';
import { makeParts, type Parts } from './parts.js';

/** When the host stops, work in progress gets this long. After that it is captured as it is, and goes on at the next wake. */
const DRAIN_GRACE_MS = 10_000;
/** Losses of the machine that are further apart than this are taken to be unrelated. */
const STABLE_MS = 60_000;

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
    const { ledger, alarm, activity, inbox, execs, storing } = this.#parts;
    alarm.reset();
    await ledger.publish();
    await inbox.advance();
    await execs.advance();
    await storing.advance();
    if (inbox.turnInProgress || execs.inProgress) activity.stillWorking();
    const [command, message] = await Promise.all([peekCommand(this.#services, this.#parts), inbox.peek()]);
    return this.#take(nextStep(ledger.record, this.#facts(command, message)), command, message);
  }

  #facts(command: ControlEntry | undefined, message: Message | undefined): Facts {
    const { ledger, compute, capturing, storing, inbox, activity } = this.#parts;
    return {
      nowMs: performance.now(),
      command: command?.command.subject,
      replaying: message !== undefined && wasAnswered(ledger.record, message.position),
      messageTimeUs: message?.position.timeUs,
      machine: compute.status,
      turnInProgress: inbox.turnInProgress,
      activeAtMs: activity.activeAtMs,
      unsaved: activity.unsaved,
      restoreAtMs: Math.max(compute.backoff.readyAtMs, this.#losses.readyAtMs),
      captureAtMs: capturing.backoff.readyAtMs,
      recoverUnasked: this.#recoverUnasked,
      storing: storing.status,
      drainByMs: this.#drainByMs,
    };
  }

  async #take(
    step: Step,
    command: ControlEntry | undefined,
    message: Message | undefined,
  ): Promise<Ending | undefined> {
    const { ledger, alarm, compute, capturing, storing, inbox } = this.#parts;
    // These have recorded their failure, and have a back-off of their own.
    const recorded = (error: unknown): void => {
      ledger.rethrowIfFatal(error);
      if (!(error instanceof TorporError)) throw error;
    };
    switch (step.do) {
      case 'recover':
        await compute.recordLoss(inbox.blameTurn());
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
        await capturing.evict(step.reason).catch(recorded);
        break;
      case 'wait':
        await alarm.wait(
          Math.min(step.untilMs, storing.status === 'failing' ? storing.backoff.readyAtMs : Infinity),
        );
        break;
      case 'leave':
        return compute.guest ? 'awake' : 'asleep';
      case 'release':
        return this.#release();
    }
    if (compute.guest) this.#recoverUnasked = false;
    return undefined;
  }

  /** A VM that keeps dying comes back more and more slowly, and only for work. */
  #countLoss(): void {
    const nowMs = performance.now();
    this.#recoverUnasked = nowMs - this.#lostAtMs > STABLE_MS;
    if (this.#recoverUnasked) this.#losses.reset();
    else this.#losses.fail(nowMs);
    this.#lostAtMs = nowMs;
  }

  async #release(): Promise<Ending | undefined> {
    const { ledger, alarm } = this.#parts;
    // A nudge since the lanes were read was a promise to read them again.
    if (alarm.rung) return undefined;
    this.#ending = true;
    await this.#services.step('release:decided', ledger.name);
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
