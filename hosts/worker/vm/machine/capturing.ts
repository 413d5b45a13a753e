import { hasCode, TorporError } from '../../../../schemas/errors.js';
import type { EventData } from '../../../../schemas/events/events.js';
import type { Cause, SnapshotPointer } from '../../../../schemas/records/vm.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { combine } from '../../../../src/lifecycle/transitions/change.js';
import { pendingFailed, succeeded } from '../../../../src/lifecycle/transitions/requests.js';
import {
  afterCapture,
  type Captured,
  evicted,
  snapshotFailed,
  snapshotTaken,
  type Unfinished,
} from '../../../../src/lifecycle/transitions/vm.js';
import type { Returned } from '../../../../schemas/guest/protocol.js';
import type { Guest } from '../../machines/guest.js';
import type { Services } from '../../services.js';
import { Stopwatch } from '../../monitor/stopwatch.js';
import type { Activity } from '../activity.js';
import type { Compute } from './compute.js';
import type { Ledger } from '../owned-record.js';
import type { Parts } from '../parts.js';

/** An agent that turned out to be at work counts as held for this long, by when its report has come. */
const REPRIEVE_MS = 1000;

/** After a quiet checkpoint, the next waits this many times as long as it took. */
const REST_FACTOR = 3;

type Needs = Pick<Parts, 'ledger' | 'compute' | 'activity' | 'inbox' | 'calls' | 'output'>;
type Frozen = Returned<'freeze'>;

interface Hooks {
  before(guest: Guest): Promise<void>;
  frozen(report: Frozen): Promise<void>;
}

/** The agent had taken up work by the time that it was frozen. */
class BusyError extends Error {}

/** Snapshots a running VM to the host's disk. A failure is recorded and thrown, and the VM runs on. */
export class Capturing {
  readonly backoff = new Backoff();
  readonly #ledger: Ledger;
  readonly #compute: Compute;
  readonly #activity: Activity;
  reprievedUntilMs = 0;
  restedAtMs = 0;

  constructor(
    private readonly services: Services,
    private readonly parts: Needs,
  ) {
    this.#ledger = parts.ledger;
    this.#compute = parts.compute;
    this.#activity = parts.activity;
  }

  /**
   * Without `force`, a VM whose agent turns out to be at work runs on.
   * `askedBy` is a command that gets its result with the eviction. Waiting evicts get theirs too.
   */
  async evict(
    reason: EventData<'vm.evicted'>['reason'],
    { force, askedBy }: { force: boolean; askedBy?: Cause },
  ): Promise<void> {
    const ledger = this.#ledger;
    const { activity, calls, inbox, output } = this.parts;
    await ledger.commit({ vm: { state: 'hibernating' } });
    let unfinished: Unfinished | undefined;
    let captured: Captured;
    try {
      captured = await this.#capture('stop', askedBy, {
        before: (guest) => calls.serveUntil(guest.link.suspend(reason)),
        async frozen(report) {
          const isBusy =
            report.status.held ||
            report.isResuming ||
            !calls.isSettled(report) ||
            (inbox.turn && !calls.parked);
          if (isBusy && !force) throw new BusyError();
          unfinished = {
            parked: calls.isStillParked(report) ? calls.parked : undefined,
            caught: inbox.turn !== undefined,
            isWakeOwed:
              reason === 'shutdown' && (report.status.held || ledger.vm.options.keepalive === 'never'),
            idleSinceMs: Date.now() - (isBusy ? 0 : performance.now() - activity.activeAtMs),
          };
          await output.log(report.log);
        },
      });
    } catch (error) {
      if (!(error instanceof BusyError)) throw error;
      this.reprievedUntilMs = performance.now() + REPRIEVE_MS;
      return ledger.commit({ vm: { state: 'running' } });
    }
    try {
      await ledger.write(
        combine(evicted(ledger.vm, captured, reason, unfinished), askedBy ? succeeded(askedBy) : {}),
      );
    } catch (error) {
      ledger.rethrowIfFatal(error);
      if (this.#compute.guest) await this.#resume(this.#compute.guest);
      throw error;
    }
    await this.services.step('evict:recorded', ledger.name);
    // Whoever hears of the eviction finds no process.
    await this.#compute.kill();
    await this.services.step('evict:killed', ledger.name);
    await ledger.publish();
  }

  async checkpoint({ isQuiet }: { isQuiet: boolean }): Promise<void> {
    const { inbox } = this.parts;
    const answered = inbox.awaitsCapture ? inbox.turn : undefined;
    const captured = await this.#capture('run on');
    if (isQuiet) {
      captured.pointer.isQuiet = true;
      this.restedAtMs = performance.now() + REST_FACTOR * (captured.timings.totalMs ?? 0);
    }
    const { vm } = this.#ledger;
    await this.#ledger.commit(combine({ vm: afterCapture(vm, captured) }, snapshotTaken(vm, captured, null)));
    if (answered) inbox.captured(answered);
  }

  /** For a named snapshot or a replacement, whose event follows once it is stored. */
  async refreshLocal(
    cause: Cause | undefined,
    marks: Pick<SnapshotPointer, 'isToBeReplaced'> = {},
  ): Promise<Captured> {
    const captured = await this.#capture('run on', cause);
    Object.assign(captured.pointer, marks);
    await this.#ledger.commit({ vm: afterCapture(this.#ledger.vm, captured) });
    return captured;
  }

  async #capture(then: 'stop' | 'run on', cause?: Cause, hooks?: Hooks): Promise<Captured> {
    const { hostId, machines, snapshots, step } = this.services;
    const { name, vm, record } = this.#ledger;
    const { guest } = this.#compute;
    const [watch, takenAt] = [new Stopwatch(), new Date().toISOString()];
    let stopped = false;
    let isWarned = false;
    const runOn = async (): Promise<void> => {
      if (stopped && guest) await this.#resume(guest);
      else if (isWarned) this.#compute.thaw();
      stopped = isWarned = false;
    };
    try {
      if (!guest)
        throw new TorporError('machine_failed', "The VM's machine was lost before it could be captured.");
      await step('capture:starting', name);
      await machines.assertRoom();
      // The machine has its own links to the template's files, so a cache that has lost them holds up no capture.
      const template = { digest: vm.template.digest, manifest: await snapshots.manifest(vm.template.digest) };
      if (hooks) {
        isWarned = true;
        await hooks.before(guest);
        watch.lap('suspend');
      }
      const digest = await snapshots.capture(name, template, guest.machine, {
        async beforePause() {
          stopped = true;
          const report = await guest.link.freeze();
          await hooks?.frozen(report);
          watch.lap('freeze');
          await step('capture:frozen', name);
        },
        async afterPause() {
          watch.lap('pause');
          await step('capture:saved', name);
          if (then === 'run on') await runOn();
        },
      });
      watch.lap('seal');
      await step('capture:sealed', name);
      this.backoff.reset();
      this.#activity.captured();
      // Only this actor moves the cursor, so it is where it was at the freeze.
      return {
        host: hostId,
        pointer: { digest, inbox: record.inbox, foreign: false, takenAt },
        timings: watch.timings,
        cause,
      };
    } catch (thrown) {
      this.#ledger.rethrowIfFatal(thrown);
      await runOn();
      if (thrown instanceof BusyError) throw thrown;
      throw await this.#recordFailure(await machines.explain(thrown), then === 'stop');
    }
  }

  async #resume(guest: Guest): Promise<void> {
    const { watchdog } = this.services;
    const { pausedMs } = watchdog;
    try {
      await guest.resume();
      this.#compute.thaw();
    } catch (error) {
      // It cannot answer while the lease has run out.
      if (hasCode(error, 'timeout') && watchdog.pausedMs !== pausedMs) return this.#resume(guest);
      // A machine that stays paused must not be listed as running.
      guest.giveUp(`it could not be resumed (${(await this.services.machines.explain(error)).message})`);
    }
  }

  async #recordFailure(error: TorporError, wasEviction: boolean): Promise<TorporError> {
    const { name, vm } = this.#ledger;
    this.backoff.fail(performance.now());
    this.services.log.warn({ err: error, vm: name }, 'The VM could not be snapshotted, and runs on.');
    const evictsEnded = pendingFailed(vm, error.toJSON(), ({ kind }) => wasEviction && kind === 'evict');
    await this.#ledger.commit(
      combine(
        { vm: { state: 'running' } },
        snapshotFailed(vm, this.services.hostId, error.toJSON()),
        evictsEnded,
      ),
    );
    return error;
  }
}
