import { hasCode, TorporError } from '../../../../schemas/errors.js';
import type { CallResult } from '../../../../schemas/guest/protocol.js';
import type { Cause, EventCause } from '../../../../schemas/records/cause.js';
import type { OpenTunnel } from '../../../../schemas/records/tunnel.js';
import type { StopNotes } from '../../../../schemas/records/vm.js';
import { vmSender } from '../../../../schemas/values/sender.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { combine } from '../../../../src/lifecycle/transitions/change.js';
import { pendingFailed, succeeded } from '../../../../src/lifecycle/transitions/commands.js';
import { agentRestarted } from '../../../../src/lifecycle/transitions/restarts.js';
import {
  type Capture,
  captured,
  snapshotFailed,
  snapshotTaken,
} from '../../../../src/lifecycle/transitions/snapshots.js';
import {
  evicted,
  type EvictReason,
  hibernating,
  keptRunning,
} from '../../../../src/lifecycle/transitions/vm.js';
import type { Guest } from '../../machines/guest.js';
import { Stopwatch } from '../../monitor/stopwatch.js';
import type { ActorServices } from '../actor-services.js';

/** After an eviction finds the agent at work, it counts as busy for this long, until its own report can have come. */
const BUSY_MS = 1000;

/** After a quiet checkpoint, the next waits this many times as long as it took. */
const QUIET_PAUSE_FACTOR = 3;

/** What an eviction needs to know of the agent's calls. */
export interface EvictedAgent {
  serveUntil(work: Promise<void>): Promise<void>;
  /** What the agent was doing when it was frozen. */
  workIn(report: FreezeReport): Pick<StopNotes, 'parked' | 'caught'> & { isBusy: boolean };
  output: { log(log: FreezeReport['log']): Promise<void> };
}

/** What a capture needs from the VM's tunnels. */
export interface CapturedTunnels {
  readonly isHeld: boolean;
  readonly current: OpenTunnel[];
  beforeCapture(): void;
}

export interface CapturerDeps extends Pick<
  ActorServices,
  'activity' | 'hostId' | 'log' | 'machines' | 'record' | 'snapshots' | 'step' | 'watchdog'
> {
  agent: () => EvictedAgent;
  tunnels: () => CapturedTunnels;
}

type FreezeReport = CallResult<'freeze'>;

/** A capture with these hooks leaves the machine paused. One without them lets it run on. */
interface EvictionHooks {
  suspend(guest: Guest): Promise<void>;
  frozen(report: FreezeReport): Promise<void>;
}

/** Aborts a capture whose agent had taken up work by the time that it was frozen. */
class BusyError extends Error {}

/** Snapshots a running VM to the host's disk. A failure is recorded and thrown, and the VM runs on. */
export class Capturer {
  readonly backoff = new Backoff();
  busyUntilMs = 0;
  quietCheckpointAtMs = 0;
  /** For how long in all the VM has been frozen for captures after which it ran on. */
  pausedMs = 0;

  constructor(
    private readonly deps: CapturerDeps,
    private readonly machine: { guest: Guest | undefined; thaw(): void; kill(): Promise<void> },
  ) {}

  /**
   * Without `force`, a VM whose agent turns out to be at work runs on.
   * `askedBy` is a command that gets its result with the eviction. Waiting evicts get theirs too.
   */
  async evict(reason: EvictReason, { force, askedBy }: { force: boolean; askedBy?: Cause }): Promise<void> {
    const { step, record, activity } = this.deps;
    const agent = this.deps.agent();
    const tunnels = this.deps.tunnels();
    await record.commit(hibernating());
    let notes: StopNotes | undefined;
    let restarts: FreezeReport['status']['restarts'];
    let capture: Capture;
    try {
      capture = await this.#capture(askedBy, {
        suspend: (guest) => agent.serveUntil(guest.link.suspend(reason)),
        async frozen(report) {
          const { isBusy, ...unfinished } = agent.workIn(report);
          if (isBusy && !force) throw new BusyError();
          if (tunnels.isHeld && !force) throw new BusyError();
          const wantsToRun = report.status.held || record.vm.options.keepalive === 'never';
          const idleSinceMs = Date.now() - (isBusy ? 0 : performance.now() - activity.busyAtMs);
          notes = { ...unfinished, isWakeOwed: reason === 'shutdown' && wantsToRun, idleSinceMs };
          restarts = report.status.restarts;
          await agent.output.log(report.log);
        },
      });
    } catch (error) {
      if (!(error instanceof BusyError)) throw error;
      this.busyUntilMs = performance.now() + BUSY_MS;
      return record.commit(keptRunning());
    }
    try {
      // Restarts that were waiting for their event must not wait for the next wake.
      const sender = reason === 'agent' ? vmSender(record.name) : undefined;
      const slept = combine(
        agentRestarted(record.vm, restarts),
        evicted(record.vm, capture, reason, notes, sender),
      );
      await record.write(combine(slept, askedBy && succeeded(askedBy)));
    } catch (error) {
      record.rethrowIfFatal(error);
      if (this.machine.guest) await this.#resume(this.machine.guest);
      throw error;
    }
    await step('evict:recorded', record.name);
    // Whoever hears of the eviction finds no process.
    await this.machine.kill();
    await step('evict:killed', record.name);
    await record.publish();
  }

  async checkpoint({ isQuiet }: { isQuiet: boolean }): Promise<void> {
    const { record } = this.deps;
    const capture = await this.#capture();
    if (isQuiet) {
      capture.pointer.isQuiet = true;
      this.quietCheckpointAtMs = performance.now() + QUIET_PAUSE_FACTOR * (capture.timings.totalMs ?? 0);
    }
    await record.commit(combine(captured(record.vm, capture), snapshotTaken(record.vm, capture, null)));
  }

  /** Captures for a named snapshot or a replacement, whose event follows once the capture is stored. */
  async refreshLocal(cause: EventCause | undefined, marks?: { isToBeReplaced: true }): Promise<Capture> {
    const { record } = this.deps;
    const capture = await this.#capture(cause);
    Object.assign(capture.pointer, marks);
    await record.commit(captured(record.vm, capture));
    return capture;
  }

  async #capture(cause?: EventCause, eviction?: EvictionHooks): Promise<Capture> {
    const { hostId, machines, snapshots, step, record, activity } = this.deps;
    const { name, vm } = record;
    // Only this actor moves the cursor, so it will be the same at the freeze.
    const { inbox } = record.value;
    const { guest } = this.machine;
    const tunnels = this.deps.tunnels();
    const stopwatch = new Stopwatch();
    const takenAt = new Date().toISOString();
    let frozenAtMs: number | undefined;
    let isSuspended = false;
    const letVmRun = async (): Promise<void> => {
      if (frozenAtMs !== undefined && guest) {
        await this.#resume(guest);
        this.pausedMs += performance.now() - frozenAtMs;
      } else if (isSuspended) this.machine.thaw();
      frozenAtMs = undefined;
      isSuspended = false;
    };
    try {
      if (!guest)
        throw new TorporError('machine_failed', "The VM's machine was lost before it could be captured.");
      await step('capture:starting', name);
      await machines.assertDiskSpace();
      // The machine has its own links to the template's files, so a cache that has lost them holds up no capture.
      const template = { digest: vm.template.digest, manifest: await snapshots.manifest(vm.template.digest) };
      if (eviction) {
        isSuspended = true;
        await eviction.suspend(guest);
        stopwatch.lap('suspend');
      }
      const digest = await snapshots.capture(name, template, guest, {
        staysPaused: eviction !== undefined,
        async beforePause() {
          frozenAtMs = performance.now();
          tunnels.beforeCapture();
          const report = await guest.link.freeze();
          await eviction?.frozen(report);
          stopwatch.lap('freeze');
          await step('capture:frozen', name);
        },
        async afterPause() {
          stopwatch.lap('pause');
          await step('capture:saved', name);
          if (!eviction) await letVmRun();
        },
      });
      stopwatch.lap('seal');
      await step('capture:sealed', name);
      this.backoff.reset();
      activity.captured();
      const pointer = { digest, inbox, foreign: false, takenAt };
      return {
        host: hostId,
        pointer,
        timings: stopwatch.timings,
        cause,
        tunnels: vm.tunnels && tunnels.current,
      };
    } catch (thrown) {
      record.rethrowIfFatal(thrown);
      await letVmRun();
      if (thrown instanceof BusyError) throw thrown;
      throw await this.#recordFailure(await machines.explain(thrown), eviction !== undefined);
    }
  }

  async #resume(guest: Guest): Promise<void> {
    const { watchdog } = this.deps;
    const { pausedMs } = watchdog;
    try {
      await guest.resume();
      this.machine.thaw();
    } catch (error) {
      // The watchdog paused the machine meanwhile, as the lease had run out, so the guest could not answer.
      if (hasCode(error, 'timeout') && watchdog.pausedMs !== pausedMs) return this.#resume(guest);
      // A machine that stays paused must not be listed as running.
      guest.giveUp(`it could not be resumed (${(await this.deps.machines.explain(error)).message})`);
    }
  }

  async #recordFailure(error: TorporError, wasEviction: boolean): Promise<TorporError> {
    const { hostId, log, record } = this.deps;
    const { name, vm } = record;
    this.backoff.fail(performance.now());
    log.warn({ err: error, vm: name }, 'The VM could not be snapshotted, and runs on.');
    const evictsEnded = pendingFailed(vm, error.toJSON(), ({ kind }) => wasEviction && kind === 'evict');
    await record.commit(combine(keptRunning(), snapshotFailed(vm, hostId, error.toJSON()), evictsEnded));
    return error;
  }
}
