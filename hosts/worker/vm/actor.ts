import { TorporError } from '../../../schemas/errors.js';
import type { ControlEntry } from '../../../schemas/records/control-entry.js';
import type { InboxLane } from '../../../src/bus/repositories/requests/inbox-lane.js';
import type { Message } from '../../../src/bus/stored.js';
import { Backoff } from '../../../src/lifecycle/backoff.js';
import { idleSinceMs, nextStep, type Observations, type Step } from '../../../src/lifecycle/next-step.js';
import { wasAnswered } from '../../../src/lifecycle/transitions/messages.js';
import { unplaced } from '../../../src/lifecycle/transitions/vm.js';
import { RENEWALS } from '../fleet/lease.js';
import type { VmStatus } from '../monitor/metrics.js';
import type { Services } from '../services.js';
import { AgentCalls } from './agent-calls/agent-calls.js';
import { Commands } from './commands/commands.js';
import { VmMachine } from './machine/machine.js';
import type { Unplaced } from './machine/placement.js';
import { Messages } from './messages/messages.js';
import { Tunnels } from './tunnels/tunnels.js';
import { Activity } from './activity.js';
import { Doorbell } from './doorbell.js';
import { OpenWork } from './open-work.js';
import { FencedError, type OwnedRecord } from './owned-record.js';

/** How an actor left its VM. `asleep` and `awake` are VMs that a stopping host still owns. */
export type Ending = 'released' | 'moved' | 'asleep' | 'awake' | 'fenced';

/** What is first in each lane. At `dueAtMs`, on the wall clock, a parked message is due or else the VM expires. */
interface LaneHeads {
  command: ControlEntry | undefined;
  message: Message | undefined;
  dueAtMs: number;
}

/**
 * Owns one VM, from the claim until the VM sleeps with nothing left to do. It wires five units together (machine,
 * messages, agent calls, commands and tunnels), and runs the loop that calls them, one at a time. The constructor starts
 * the loop.
 */
export class Actor {
  readonly ended: Promise<Ending>;
  readonly #doorbell = new Doorbell();
  readonly #activity = new Activity();
  readonly #backoff = new Backoff();
  readonly #inbox: InboxLane;
  readonly #machine: VmMachine;
  readonly #messages: Messages;
  readonly #calls: AgentCalls;
  readonly #commands: Commands;
  readonly #tunnels: Tunnels;
  readonly #openWork: OpenWork;
  #isEnding = false;

  constructor(
    private readonly services: Services,
    private readonly record: OwnedRecord,
  ) {
    const inbox = services.bus.inbox.lane(record.name);
    // Each unit's type says which of these it may touch. A function stands in for a unit that is made later.
    const shared = { ...services, record, inbox, doorbell: this.#doorbell, activity: this.#activity };
    const machine = new VmMachine({ ...shared, agent: () => this.#calls, tunnels: () => this.#tunnels });
    const messages = new Messages({ ...shared, machine, commands: () => this.#commands });
    const calls = new AgentCalls({ ...shared, machine, messages, control: () => this.#commands.lane });
    const tunnels = new Tunnels({ ...shared, machine, messages });
    this.#openWork = new OpenWork({ ...shared, messages, calls });
    this.#commands = new Commands({ ...shared, machine, messages, calls, tunnels, openWork: this.#openWork });
    this.#inbox = inbox;
    this.#machine = machine;
    this.#messages = messages;
    this.#calls = calls;
    this.#tunnels = tunnels;
    this.ended = this.#run();
  }

  get status(): VmStatus {
    return { record: this.record.value, unstoredSinceMs: this.#machine.uploader.unstoredSinceMs };
  }

  get tunnels(): Pick<Tunnels, 'request'> {
    return this.#tunnels;
  }

  get isEnding(): boolean {
    return this.#isEnding;
  }

  /** Promises another look at both lanes. Returns false if the actor is ending, and so cannot. */
  nudge(): boolean {
    if (this.#isEnding) return false;
    this.#commands.lane.nudge();
    this.#inbox.nudge();
    this.#calls.nudge();
    this.#doorbell.ring();
    return true;
  }

  readonly #rereadLanes = (): void => {
    this.#commands.lane.rewind();
    this.#inbox.rewind();
    this.#calls.nudge();
    this.#doorbell.ring();
  };

  readonly #onReconnect = (): void => {
    this.#rereadLanes();
    this.#tunnels.askAllToResume();
  };

  readonly #onStop = (): void => {
    // A capture or an upload that has failed is tried again at once.
    this.#machine.capturer.backoff.reset();
    this.#machine.uploader.backoff.reset();
    this.#doorbell.ring();
  };

  async #run(): Promise<Ending> {
    const { bus, snapshots, stopping, exiting } = this.services;
    bus.on('reconnect', this.#onReconnect);
    for (const signal of [stopping, exiting]) signal.addEventListener('abort', this.#onStop);
    snapshots.markInUse(this.record.name);
    try {
      const ending = await this.#loop();
      if (ending !== 'awake' && ending !== 'asleep') snapshots.markSpare(this.record.name);
      return ending;
    } finally {
      this.#isEnding = true;
      this.#commands.execs.close();
      this.#commands.forks.close();
      this.#tunnels.close();
      this.#calls.close();
      this.#machine.placement.leave();
      bus.off('reconnect', this.#onReconnect);
      for (const signal of [stopping, exiting]) signal.removeEventListener('abort', this.#onStop);
    }
  }

  async #loop(): Promise<Ending> {
    const { bus, log, exiting } = this.services;
    for (let hasBegun = false; ;) {
      try {
        bus.closed.throwIfAborted();
        if (!hasBegun) await this.#begin();
        hasBegun = true;
        await this.#advanceUnits();
        const ending = await this.#takeNextStep();
        if (ending) return ending;
        this.#backoff.reset();
      } catch (error) {
        if (error instanceof FencedError) return await this.#killFenced(error);
        if (bus.closed.aborted || exiting.aborted) return this.#machine.guest ? 'awake' : 'asleep';
        log.error({ err: error, vm: this.record.name }, 'A step failed, and will be tried again.');
        this.#isEnding = false;
        this.#backoff.fail(performance.now());
        this.#rereadLanes();
        this.#doorbell.reset();
        await this.#doorbell.wait(this.#backoff.readyAtMs);
      }
    }
  }

  /** Takes up what the last owner left. */
  async #begin(): Promise<void> {
    // The lanes keep what they have read, so the first step need not wait for them.
    await Promise.all([this.#calls.timers.load(), this.#messages.peek(), this.#commands.lane.readAhead()]);
    await this.#machine.adopt();
    await this.#messages.countStandingReply();
    await this.#machine.fallBackIfSnapshotLost();
  }

  /** Has each unit take in what has happened since the last step. */
  async #advanceUnits(): Promise<void> {
    this.#doorbell.reset();
    await this.#commands.finishDelete();
    await this.record.publish();
    await this.#openWork.note();
    await this.#machine.advance();
    await this.#messages.advance();
    await this.#commands.advance();
    await this.#calls.advance();
    await this.#tunnels.advance();
    await this.#openWork.note();
  }

  async #takeNextStep(): Promise<Ending | undefined> {
    const [command, head] = await Promise.all([this.#commands.lane.peek(), this.#messages.peek()]);
    const vm = this.record.liveVm;
    const messageAtMs = head ? this.#messages.dueAtMs(head) : 0;
    const isParked = messageAtMs > Date.now();
    const deleteAtMs = vm?.deleteAtMs ?? Infinity;
    const dueAtMs = Math.min(deleteAtMs, isParked ? messageAtMs : this.#commands.expiresAtMs);
    const heads = { command, message: isParked ? undefined : head, dueAtMs };
    const observed = this.#observe(heads, !isParked && Date.now() >= dueAtMs, Date.now() >= deleteAtMs);
    if (vm && this.#machine.guest)
      observed.mustEvict = this.services.memory.report(this.record.name, idleSinceMs(vm, observed));
    const step = nextStep(this.record.value, observed);
    // Only a VM that is about to start keeps the memory that it has been given, or its place in the queue.
    if (!this.#machine.guest && !['command', 'message', 'wake', 'wakeForTunnel'].includes(step.do))
      this.#machine.placement.leave();
    if (step.do !== 'message') await this.services.headStarts.discard(this.record.name);
    const outcome = await this.#take(step, heads, observed.nowMs);
    return typeof outcome === 'object' ? this.#moveOrWait(outcome) : outcome;
  }

  #observe({ command, message }: LaneHeads, expired: boolean, overdue: boolean): Observations {
    const { stopping, exiting, drainByMs } = this.services;
    const { status, restoreAtMs, capturer, uploader, computeWatch } = this.#machine;
    const { held, sleepAsked } = this.#calls.status;
    const { activeAtMs, computedAtMs, unsaved, changedAtMs } = this.#activity;
    const tunnels = this.#tunnels.observe();
    const nowMs = performance.now();
    const busyTurn = this.#messages.awaitsCapture ? 'answered' : this.#calls.parked ? 'parked' : 'working';
    return {
      nowMs,
      machine: status,
      restoreAtMs,
      captureAtMs: capturer.backoff.readyAtMs,
      quietCheckpointAtMs: capturer.quietCheckpointAtMs,
      upload: uploader.status === 'done' ? this.#commands.forks.status : uploader.status,
      isForking: this.record.value.forking !== undefined,
      command: command?.command.subject,
      replaying: message !== undefined && wasAnswered(this.record.value, message.position),
      messageSeq: message?.position.seq,
      turn: this.#messages.turn ? busyTurn : 'none',
      held: held || tunnels.isHeld || nowMs < capturer.busyUntilMs,
      isTunnelWaiting: tunnels.isWanted,
      sleepAsked,
      activeAtMs,
      computing: { foundAtMs: computedAtMs, watchedUntilMs: computeWatch.untilMs },
      unsaved,
      changedAtMs,
      drainByMs: stopping.aborted ? drainByMs() : undefined,
      isExiting: exiting.aborted,
      mustEvict: false,
      expired,
      overdue,
    };
  }

  async #take(step: Step, heads: LaneHeads, observedAtMs: number): Promise<Ending | Unplaced | undefined> {
    const { command, message, dueAtMs } = heads;
    const machine = this.#machine;
    const { capturer } = machine;
    // A wake or a capture that fails has recorded its error, and has a back-off of its own.
    const ignoreRecorded = (error: unknown): undefined => {
      this.record.rethrowIfFatal(error);
      if (!(error instanceof TorporError)) throw error;
    };
    switch (step.do) {
      case 'recover': {
        const isBlameless = this.#calls.parked !== undefined || (await machine.isLostToHost());
        await machine.recover(this.#messages.blameTurn(isBlameless));
        break;
      }
      case 'command':
        return command && this.#commands.run(command);
      case 'message':
        return message && this.#messages.work(message);
      case 'wake':
        return machine.wake().catch(ignoreRecorded);
      case 'wakeForTunnel':
        return this.#tunnels.wake();
      case 'checkpoint':
      case 'quietCheckpoint': {
        const isQuiet = step.do === 'quietCheckpoint';
        await this.#messages.captureWith(() => capturer.checkpoint({ isQuiet })).catch(ignoreRecorded);
        break;
      }
      case 'evict':
        if (
          step.reason === 'idle' &&
          machine.guest &&
          !(await machine.computeWatch.confirmIdle(machine.guest))
        )
          break;
        await capturer.evict(step.reason, { force: step.reason === 'shutdown' }).catch(ignoreRecorded);
        break;
      case 'wait': {
        const wallMs = Math.min(this.services.stopping.aborted ? Infinity : dueAtMs, this.#calls.dueAtMs);
        const monotonicMs = performance.now() + wallMs - Date.now();
        await this.#doorbell.wait(Math.min(step.untilMs, machine.dueAtMs(observedAtMs), monotonicMs));
        break;
      }
      case 'leave':
        return machine.guest ? 'awake' : 'asleep';
      case 'expire':
        await this.#commands.expire();
        break;
      case 'release':
        // A nudge since the lanes were read was a promise to read them again.
        return this.#doorbell.rung ? undefined : this.#release(null, dueAtMs);
      case 'handOver':
        return this.#release(null, 0);
    }
    return undefined;
  }

  /** Moves the VM to the host that has taken it, or else waits a while for room or for the store. */
  async #moveOrWait(plan: Unplaced): Promise<Ending | undefined> {
    if (plan.do === 'move') return this.#release(plan.host, 0);
    const vm = this.record.liveVm;
    const change =
      vm && (plan.until === 'ever' || plan.until === 'never') ? unplaced(vm, plan.reason) : undefined;
    if (change) await this.record.commit(change);
    await this.#doorbell.wait(performance.now() + this.services.leaseMs / RENEWALS);
    return undefined;
  }

  /** A wake-up is stored first, so that some host looks at the VM by `atMs` whatever happens to this one. */
  async #release(owner: string | null, atMs: number): Promise<Ending> {
    this.#isEnding = true;
    await this.services.step('release:decided', this.record.name);
    await this.#calls.storeWakeUp(atMs);
    if (owner === null && atMs === Infinity && (await this.#isUnused())) await this.record.remove();
    else await this.record.release(owner);
    return owner === null ? 'released' : 'moved';
  }

  /** True if the name never had a VM, and no message is left that its record's cursor would have to pass over. */
  async #isUnused(): Promise<boolean> {
    return this.record.value.vm === null && (await this.#inbox.all().next()).done === true;
  }

  async #killFenced(error: FencedError): Promise<Ending> {
    const { log } = this.services;
    const vm = this.record.name;
    this.#isEnding = true;
    const why = 'Another host has taken it, or the bus has lost writes.';
    log.error({ vm }, `${error.message} Its machine here is stopped. ${why}`);
    await this.#machine.kill().catch((cause: unknown) => {
      log.error({ err: cause, vm }, 'The machine could not be stopped.');
    });
    return 'fenced';
  }
}
