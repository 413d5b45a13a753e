import type { Replaced } from '../../../../schemas/commands/results.js';
import { hasCode, TorporError } from '../../../../schemas/errors.js';
import type { EventCause } from '../../../../schemas/records/cause.js';
import { NO_SNAPSHOT, type SnapshotPointer } from '../../../../schemas/records/vm.js';
import { grantedNetwork } from '../../../../src/lifecycle/admission/network-policy.js';
import { agentProgram } from '../../../../src/lifecycle/agent-program.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import type { Observations } from '../../../../src/lifecycle/next-step.js';
import { type Change, combine, isAwake } from '../../../../src/lifecycle/transitions/change.js';
import { execsInterrupted, pendingFailed } from '../../../../src/lifecycle/transitions/commands.js';
import { diskSaved } from '../../../../src/lifecycle/transitions/crash.js';
import { captureLost } from '../../../../src/lifecycle/transitions/forks.js';
import { upgradeFailed } from '../../../../src/lifecycle/transitions/options.js';
import { stored } from '../../../../src/lifecycle/transitions/snapshots.js';
import {
  type Crash,
  failed,
  keptRunning,
  lost,
  restored,
  starting,
  wakeOwed,
} from '../../../../src/lifecycle/transitions/vm.js';
import { DamageError } from '../../../snapshots/format/manifest.js';
import type { Guest } from '../../machines/guest.js';
import type { GuestSecrets } from '../../secrets/guest-secrets.js';
import type { Services } from '../../services.js';
import { type CapturedTunnels, Capturer, type CapturerDeps } from './capturer.js';
import { ComputeWatch } from './compute-watch.js';
import { bootCrashedDisk, type CrashedDiskDeps, saveCrashedDisk, storeCrashedDisk } from './crashed-disk.js';
import { isHostTrouble } from './host-trouble.js';
import { Placement, type PlacementDeps, type Unplaced } from './placement.js';
import { type EndableTunnels, type Replacement, startReplacement } from './replacement.js';
import { type RefusalDeps, refusalPublisher } from './refusal-events.js';
import { keptBy, secretsOf, type StartDeps, type Started, startGuest } from './start.js';
import { dueUpgrade, prepareUpgrade, type UpgradeDeps } from './upgrade.js';
import { Uploader, type UploaderDeps } from './uploader.js';

/** Losses of the machine that are further apart than this are taken to be unrelated. */
const STABLE_MS = 60_000;

type HelperDeps = StartDeps &
  UpgradeDeps &
  PlacementDeps &
  UploaderDeps &
  CrashedDiskDeps &
  Omit<CapturerDeps, 'tunnels'>;
type MachineDeps = HelperDeps &
  RefusalDeps &
  Pick<Services, 'telemetry'> & { tunnels: () => CapturedTunnels & EndableTunnels };

/** The actor's unit that gives a VM a machine, snapshots that machine, and takes it away. */
export class VmMachine {
  readonly placement: Placement;
  readonly capturer: Capturer;
  readonly uploader: Uploader;
  readonly computeWatch: ComputeWatch;
  /** The secrets given to the running guest. */
  secrets: GuestSecrets | undefined;
  readonly #restoreBackoff = new Backoff();
  readonly #lossBackoff = new Backoff();
  #lostAtMs = -Infinity;
  #guest: Guest | undefined;

  constructor(private readonly deps: MachineDeps) {
    this.placement = new Placement(deps);
    this.capturer = new Capturer(deps, this);
    this.uploader = new Uploader(deps);
    this.computeWatch = new ComputeWatch(deps, this.capturer);
  }

  /** The guest, while it can be used. */
  get guest(): Guest | undefined {
    return this.#guest?.endReason === undefined ? this.#guest : undefined;
  }

  /** The guest that the record names, even if it has just ended. */
  get recordedGuest(): Guest | undefined {
    return this.#guest;
  }

  get status(): Observations['machine'] {
    if (this.guest) return 'up';
    return this.#guest || isAwake(this.deps.record.liveVm) ? 'lost' : 'none';
  }

  /** When a VM whose restore has failed, or that keeps losing its machine, may be woken again. */
  get restoreAtMs(): number {
    return Math.max(this.#restoreBackoff.readyAtMs, this.#lossBackoff.readyAtMs);
  }

  /** The unit's step: records an upload that has ended, and starts the next. */
  advance(): Promise<void> {
    return this.uploader.advance();
  }

  /** When the loop, which last observed the VM at `observedAtMs`, must look again. Both are on the monotonic clock. */
  dueAtMs(observedAtMs: number): number {
    return Math.min(
      this.uploader.status === 'failing' ? this.uploader.backoff.readyAtMs : Infinity,
      this.capturer.busyUntilMs > observedAtMs ? this.capturer.busyUntilMs : Infinity,
    );
  }

  /** Takes over the machine that the record names, if an earlier worker left it alive. */
  async adopt(): Promise<void> {
    const { machines, networks, record, activity } = this.deps;
    const vm = record.liveVm;
    if (this.#guest || !isAwake(vm)) return;
    const guest = await machines.adopt(record.name, vm.generation.token, keptBy(vm));
    if (!guest) return;
    this.#attach(guest, secretsOf(this.deps, vm));
    if (guest.endReason !== undefined) return;
    networks.track(record.name, guest.machine, vm.options.network, grantedNetwork(vm));
    activity.worked();
    activity.changed();
    if (vm.state === 'hibernating') await record.commit(keptRunning());
    this.thaw();
  }

  /** Goes back to the stored snapshot if the latest is only on a host that is gone. */
  async fallBackIfSnapshotLost(): Promise<void> {
    const { snapshots, record } = this.deps;
    const vm = record.liveVm;
    if (!vm || this.#guest || vm.local.digest === vm.stored.digest) return;
    if (await snapshots.isCached(vm.local.digest)) return;
    if (await snapshots.isStored(vm.local.digest)) return record.commit(stored(vm, vm.local, new Date()));
    const error = new TorporError(
      'machine_failed',
      "The VM's host was lost before it had stored the latest snapshot. It goes on from the one before.",
    );
    await record.commit(
      combine(await this.#lossSinceStored(error), isAwake(vm) ? wakeOwed(true) : undefined),
    );
  }

  /** Starts the VM, upgraded if due, or says why it has no place here. A failure is recorded before it is thrown. */
  async wake(cause?: EventCause): Promise<Unplaced | undefined> {
    const { hostId, log, machines, record } = this.deps;
    if (this.guest) return undefined;
    if (this.status === 'lost') await this.recordLoss();
    const noPlace = await this.placement.secure(record.vm.options, record.vm.local.digest);
    if (noPlace) return noPlace;
    const recorded = record.vm.state === 'starting' ? undefined : record.commit(starting());
    // Every path below awaits this write.
    recorded?.catch(() => undefined);
    if (dueUpgrade(record.value) && !record.vm.crashedDisk) {
      await recorded;
      if (await this.#upgrade(cause)) return undefined;
    }
    let started: Started;
    try {
      if (record.vm.crashedDisk) {
        await recorded;
        if (await this.#bootCrashedDisk(cause)) return undefined;
      }
      started = await startGuest(this.deps, { vm: record.vm, reason: record.vm.nextReason, cause, recorded });
    } catch (thrown) {
      await recorded;
      record.rethrowIfFatal(thrown);
      const error = await machines.explain(thrown);
      const { vm } = record;
      const isLocalDamaged = error instanceof DamageError && error.digest === vm.local.digest;
      if (isLocalDamaged && vm.local.digest !== vm.stored.digest) {
        // The only copy is damaged. The stored snapshot and the messages since give the closest state.
        await record.commit(await this.#lossSinceStored(error));
        return this.wake(cause);
      }
      if (isHostTrouble(error)) this.#restoreBackoff.fail(performance.now());
      log.warn({ err: error, vm: record.name }, 'The VM could not be restored.');
      const ended = error.retryable ? undefined : pendingFailed(vm, error.toJSON());
      await record.commit(combine(failed(vm, hostId, error.toJSON(), cause), ended));
      throw error;
    }
    await this.#switchTo(started, restored(record.vm, started.restore));
    return undefined;
  }

  /** Continues the VM from another snapshot. `alsoCommit` is told which snapshot keeps the state from before. */
  async replace(replacement: Replacement, alsoCommit?: (kept: Replaced) => Change): Promise<void> {
    const { started, change, kept } = await startReplacement(this.deps, this, replacement);
    await this.#switchTo(started, combine(change, alsoCommit?.(kept)));
  }

  /** Whether the host's trouble ended the machine. Ask before `recover`, which frees the machine's disk. */
  async isLostToHost(): Promise<boolean> {
    const guest = this.#guest;
    if (!guest) return false;
    const error = new TorporError('machine_failed', guest.endReason);
    return guest.wasLostByHostFault || (await this.deps.machines.explain(error)).code === 'disk_full';
  }

  /** Records a loss, and has the VM woken at once. A VM that keeps dying waits for work instead, and ever longer. */
  recover(blame: Change | undefined): Promise<void> {
    const nowMs = performance.now();
    const wasStable = nowMs - this.#lostAtMs > STABLE_MS;
    if (wasStable) this.#lossBackoff.reset();
    else this.#lossBackoff.fail(nowMs);
    this.#lostAtMs = nowMs;
    return this.recordLoss(combine(blame, wakeOwed(wasStable)));
  }

  /** Records that the machine is gone, and with it everything since the local snapshot, unless its disk is saved. */
  async recordLoss(alsoCommit?: Change): Promise<void> {
    const { log, record, step } = this.deps;
    const guest = this.#guest;
    const reason = (await guest?.explainEnd()) ?? 'its host stopped';
    const end = guest?.machine.guestEnd;
    const disk = end && !(await this.isLostToHost()) ? await saveCrashedDisk(this.deps, guest) : undefined;
    // A saved disk is recorded before its machine goes, so that a worker that dies here can save it again.
    if (!disk) await this.kill();
    const next = disk
      ? 'It boots from its disk, with its files and without its memory'
      : 'It goes on from its last snapshot';
    const message = `The VM's machine was lost: ${reason}. ${next}.`;
    log.warn({ vm: record.name }, message);
    const error = new TorporError('machine_failed', message);
    const crash = end && { guestEnd: end.how, keepsFiles: disk !== undefined };
    await record.write(
      combine(alsoCommit, this.#lossSince(record.vm.local, error, crash), disk && diskSaved(disk)),
    );
    if (disk) {
      await step('crash:recorded', record.name);
      await this.kill();
    }
    await record.publish();
    if (disk) await storeCrashedDisk(this.deps);
  }

  /** Lets the agent run. The guest handles calls in order, so nothing needs to wait for its answer. */
  thaw(): void {
    const { log, record } = this.deps;
    const guest = this.#guest;
    const { agent, options } = record.vm;
    const { env, cwd, memoryMib } = options;
    guest?.thaw({ agent: agentProgram(agent, options), env, cwd, memoryMib }).catch((error: unknown) => {
      if (guest.endReason === undefined)
        log.warn({ err: error, vm: record.name }, 'The guest did not confirm its thaw.');
    });
  }

  async kill(): Promise<void> {
    await this.#guest?.kill();
    this.#guest = undefined;
    this.placement.leave();
  }

  async #bootCrashedDisk(cause: EventCause | undefined): Promise<boolean> {
    const isBooted = await bootCrashedDisk(this.deps, this.replace.bind(this), cause);
    // The time of a boot is no sign that the VM is stable.
    this.#lostAtMs = performance.now();
    return isBooted;
  }

  /** False if no upgrade is due, or if it failed and the VM is to wake as it was. */
  async #upgrade(cause: EventCause | undefined): Promise<boolean> {
    const { hostId, log, machines, step, stopping, record } = this.deps;
    const target = dueUpgrade(record.value);
    if (!target) return false;
    const upgrade = async (): Promise<void> => {
      const origin = await prepareUpgrade(this.deps, target);
      await step('upgrade:prepared', record.name);
      await this.replace({ origin, inbox: record.value.inbox, reason: 'upgrade', cause });
    };
    try {
      // The upgrade gets a second try if it loses a machine, because the template may not be at fault.
      await upgrade().catch((error: unknown) => {
        if (stopping.aborted || !record.vm.nextTemplate || !hasCode(error, 'machine_failed')) throw error;
        log.warn({ err: error, vm: record.name }, 'An upgrade has lost a machine, and is tried once more.');
        return upgrade();
      });
      return true;
    } catch (thrown) {
      record.rethrowIfFatal(thrown);
      if (!record.vm.nextTemplate) throw thrown;
      // The upgrade stays due, for the next wake.
      if (stopping.aborted) return false;
      const error = await machines.explain(thrown);
      log.warn({ err: error, vm: record.name }, 'The VM could not be upgraded, and wakes as it was.');
      await record.commit(upgradeFailed(record.vm, hostId, target, error.toJSON()));
      return false;
    }
  }

  /** A new fork has stored nothing. It can go back only to its parent's snapshot, and only if that was stored. */
  async #lossSinceStored(error: TorporError): Promise<Change> {
    const { record, snapshots } = this.deps;
    const { vm } = record;
    if (vm.stored.digest !== NO_SNAPSHOT) return this.#lossSince(vm.stored, error);
    const { digest = NO_SNAPSHOT, snapshot = '' } = vm.parent ?? {};
    if (!(await snapshots.isStored(digest))) return this.#lossSince(vm.stored, captureLost(snapshot));
    const origin = { ...vm.stored, digest };
    return combine(
      stored(vm, origin, new Date()),
      this.#lossSince(origin, error, undefined, { ...vm, stored: origin }),
    );
  }

  #lossSince(pointer: SnapshotPointer, error: TorporError, crash?: Crash, vm = this.deps.record.vm): Change {
    const { hostId } = this.deps;
    const why = `The command's outcome is unknown${crash?.keepsFiles ? '' : ', and its changes are lost'}. ${error.message}`;
    const ended = combine(execsInterrupted(vm, why), this.deps.tunnels().endAll('recovery'));
    return combine(lost(vm, hostId, error.toJSON(), pointer, new Date(), crash), ended);
  }

  async #switchTo({ guest, secrets, restore }: Started, change: Change): Promise<void> {
    const { step, telemetry, watchdog, record, activity } = this.deps;
    // The guard comes before the write. A worker that is held up after that must not thaw under a lease that has ended.
    watchdog.guard(restore.generation.token);
    try {
      await record.write(change);
    } catch (error) {
      await guest.kill();
      throw error;
    }
    await step('restore:recorded', record.name);
    const previous = this.#guest;
    this.#attach(guest, secrets);
    await previous?.kill();
    this.#restoreBackoff.reset();
    activity.restored();
    telemetry.restored(record.name, restore);
    this.thaw();
    await step('restore:thawed', record.name);
    await record.publish();
  }

  #attach(guest: Guest, secrets: GuestSecrets): void {
    this.#guest = guest;
    this.secrets = secrets;
    this.placement.occupy(this.deps.record.vm.options);
    secrets.keepFresh(guest);
    this.deps.networks.onRefusal(guest.machine, refusalPublisher(this.deps, secrets));
    void guest.ended.then(this.deps.doorbell.ring);
  }
}
