import { TorporError } from '../../../../schemas/errors.js';
import type { EventData } from '../../../../schemas/events/events.js';
import type { Position } from '../../../../schemas/records/position.js';
import type { Cause, SnapshotPointer } from '../../../../schemas/records/vm.js';
import type { Kept } from '../../../../schemas/values/views.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { type Change, combine, isAwake, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import { grantedNetwork } from '../../../../src/lifecycle/admission/network-policy.js';
import type { Facts } from '../../../../src/lifecycle/next-step.js';
import { pendingFailed } from '../../../../src/lifecycle/transitions/requests.js';
import { upgradeFailed } from '../../../../src/lifecycle/transitions/options.js';
import type { OwnOrigin } from '../../../../src/lifecycle/history/pasts.js';
import { replacedBy } from '../../../../src/lifecycle/transitions/replacement.js';
import { failed, lost, restored, stored } from '../../../../src/lifecycle/transitions/vm.js';
import { DamageError } from '../../../snapshots/format/manifest.js';
import type { GuestSecrets } from '../../secrets/guest-secrets.js';
import type { Guest } from '../../machines/guest.js';
import type { Services } from '../../services.js';
import type { Activity } from '../activity.js';
import type { Alarm } from '../alarm.js';
import { isHostTrouble } from './host-trouble.js';
import type { Keeping } from './keep-state.js';
import type { Ledger } from '../owned-record.js';
import type { Parts } from '../parts.js';
import type { Placement } from './placement.js';
import { secretsOf, type Started, startGuest } from './start.js';
import { dueUpgrade, prepareUpgrade } from './upgrade.js';

/** A VM goes on from `origin`, and with the messages after `inbox`. */
interface Replacement {
  origin: OwnOrigin;
  inbox: Position;
  reason: 'rollback' | 'boot' | 'upgrade';
  /** It stands in for a recovery, and reports the execs that were lost. */
  isRecovery: boolean;
  cause: Cause | undefined;
  /** For a promotion, which the guest and the event know as a rollback. */
  promotion?: { fork: EventData<'vm.restored'>['promoted']; isForced: boolean };
}

/** Gives a VM a machine, and takes it away. */
export class Compute {
  readonly backoff = new Backoff();
  /** The secrets given to the running guest. */
  secrets: GuestSecrets | undefined;
  readonly #ledger: Ledger;
  readonly #alarm: Alarm;
  readonly #activity: Activity;
  readonly #placement: Placement;
  #guest: Guest | undefined;

  constructor(
    private readonly services: Services,
    { ledger, alarm, activity, placement }: Pick<Parts, 'ledger' | 'alarm' | 'activity' | 'placement'>,
    private readonly keepState: (keeping: Keeping) => Promise<Kept>,
  ) {
    this.#placement = placement;
    this.#ledger = ledger;
    this.#alarm = alarm;
    this.#activity = activity;
  }

  /** The guest, while it can be used. */
  get guest(): Guest | undefined {
    return this.#guest?.endReason === undefined ? this.#guest : undefined;
  }

  /** The guest that the record names, even if it has just ended. */
  get current(): Guest | undefined {
    return this.#guest;
  }

  get status(): Facts['machine'] {
    if (this.guest) return 'up';
    return this.#guest || isAwake(this.#ledger.record.vm) ? 'lost' : 'none';
  }

  /** Takes over the machine that the record names, if an earlier worker left it alive. */
  async adopt(): Promise<void> {
    const { vm } = this.#ledger.record;
    if (this.#guest || !vm?.generation || !isAwake(vm)) return;
    const guest = await this.services.machines.adopt(vm.generation.token);
    if (!guest) return;
    this.#use(guest, secretsOf(this.services, this.#ledger.name, vm));
    this.services.networks.keep(this.#ledger.name, guest.machine, vm.options.network, grantedNetwork(vm));
    this.#activity.worked();
    this.#activity.changed();
    if (vm.state === 'hibernating') await this.#ledger.commit({ vm: { state: 'running' } });
    this.thaw();
  }

  /** Goes back to the stored snapshot if the latest is only on a host that is gone. */
  async loseUnstored(): Promise<void> {
    const { snapshots } = this.services;
    const vm = liveVm(this.#ledger.record);
    if (
      !vm ||
      this.#guest ||
      vm.local.digest === vm.stored.digest ||
      (await snapshots.isCached(vm.local.digest))
    )
      return;
    if (await snapshots.isStored(vm.local.digest)) {
      await this.#ledger.commit(stored(vm, vm.local, new Date()));
      return;
    }
    const error = new TorporError(
      'machine_failed',
      "The VM's host was lost before it had stored the latest snapshot. It goes on from the one before.",
    );
    await this.#ledger.commit(
      combine(this.#lose(error, vm.stored), isAwake(vm) ? { vm: { isWakeOwed: true } } : {}),
    );
  }

  /** A failure is in the record by the time that it is thrown. */
  async wake(cause?: Cause): Promise<void> {
    if (this.guest) return;
    if (this.status === 'lost') await this.recordLoss();
    const ledger = this.#ledger;
    await this.#placement.secure(ledger.vm.options, ledger.vm.local.digest);
    const recorded =
      ledger.vm.state === 'starting' ? undefined : ledger.commit({ vm: { state: 'starting' } });
    // It is awaited on every path below.
    recorded?.catch(() => undefined);
    if (dueUpgrade(ledger.record)) {
      await recorded;
      if (await this.#upgrade(cause)) return;
    }
    let started: Started;
    try {
      const { name, vm } = ledger;
      started = await startGuest(this.services, { name, vm, reason: vm.nextReason, cause, recorded });
    } catch (thrown) {
      await recorded;
      ledger.rethrowIfFatal(thrown);
      const error = await this.services.machines.explain(thrown);
      const { vm } = ledger;
      if (
        error instanceof DamageError &&
        error.digest === vm.local.digest &&
        vm.local.digest !== vm.stored.digest
      ) {
        // The only copy is damaged. The stored snapshot and the messages since give the closest state.
        await ledger.commit(this.#lose(error, vm.stored));
        return this.wake(cause);
      }
      if (isHostTrouble(error)) this.backoff.fail(performance.now());
      this.services.log.warn({ err: error, vm: ledger.name }, 'The VM could not be restored.');
      await ledger.commit(
        combine(
          failed(vm, this.services.hostId, error.toJSON(), cause),
          error.retryable ? {} : pendingFailed(vm, error.toJSON()),
        ),
      );
      throw error;
    }
    await this.#switchTo(started, restored(ledger.vm, started.restore));
  }

  /**
   * The new machine is ready before the old one goes, so a failure leaves the VM as it was.
   * The old state is kept as a snapshot, which the event and the results of `alsoCommit` name.
   */
  async replace(
    { origin, inbox, reason, isRecovery, cause, promotion }: Replacement,
    alsoCommit: Change,
  ): Promise<void> {
    const kept = await this.keepState({
      reason: promotion ? 'promotion' : reason,
      // A rollback or a boot is the way out for a VM that cannot be captured.
      mustBeWhole: reason === 'upgrade' || promotion?.isForced === false,
      cause,
    });
    const { name, vm } = this.#ledger;
    const interrupted = new TorporError(
      'interrupted',
      `The VM was ${reason === 'boot' ? 'rebooted' : promotion ? 'replaced by its fork' : 'rolled back'} while the command ran.`,
    );
    const ended = pendingFailed(vm, interrupted.toJSON(), (pending) => pending.kind === 'exec');
    const next = { ...replacedBy(vm, origin, { inbox, kept, isRecovery }), ...ended.vm };
    const started = await startGuest(this.services, { name, vm: next, reason, cause }).catch(
      async (error: unknown) => {
        throw await this.services.machines.explain(error);
      },
    );
    const told = { replaced: kept.name, replacedError: kept.error };
    await this.#switchTo(
      started,
      combine(
        { record: { vm: next, inbox } },
        ended,
        restored(next, { ...started.restore, ...told, promoted: promotion?.fork }),
        { ...alsoCommit, results: alsoCommit.results?.map((result) => ({ ...result, ...told })) },
      ),
    );
  }

  /** Whether the host's trouble ended the machine. Ask before `recordLoss`, which frees the machine's disk. */
  async isLostToHost(): Promise<boolean> {
    const guest = this.#guest;
    if (!guest) return false;
    const error = new TorporError('machine_failed', guest.endReason);
    return guest.wasEndedByHost || (await this.services.machines.explain(error)).code === 'disk_full';
  }

  /** The machine is gone, and with it all since the local snapshot. */
  async recordLoss(alsoCommit: Change = {}): Promise<void> {
    const reason = (await this.#guest?.explainEnd()) ?? 'its host stopped';
    await this.kill();
    const error = new TorporError(
      'machine_failed',
      `The VM's machine was lost: ${reason}. It goes on from its last snapshot.`,
    );
    this.services.log.warn({ vm: this.#ledger.name }, error.message);
    await this.#ledger.commit(combine(alsoCommit, this.#lose(error, this.#ledger.vm.local)));
  }

  /** Calls are handled in order, so nothing needs to wait for the guest's answer. */
  thaw(): void {
    const guest = this.#guest;
    const { agent, options } = this.#ledger.vm;
    const { command, env, cwd, memoryMib } = options;
    guest
      ?.thaw({ agent: agent !== null && command ? { id: agent, command } : null, env, cwd, memoryMib })
      .catch((error: unknown) => {
        if (guest.endReason === undefined)
          this.services.log.warn(
            { err: error, vm: this.#ledger.name },
            'The guest did not confirm its thaw.',
          );
      });
  }

  async kill(): Promise<void> {
    await this.#guest?.kill();
    this.#guest = undefined;
    this.#placement.leave();
  }

  /** False if none is due, or if it failed and the VM is to wake as it was. */
  async #upgrade(cause: Cause | undefined): Promise<boolean> {
    const { hostId, log, machines, step, stopping } = this.services;
    const ledger = this.#ledger;
    const target = dueUpgrade(ledger.record);
    if (!target) return false;
    try {
      const origin = await prepareUpgrade(this.services, ledger.name, ledger.vm, target);
      await step('upgrade:prepared', ledger.name);
      await this.replace(
        { origin, inbox: ledger.record.inbox, reason: 'upgrade', isRecovery: false, cause },
        {},
      );
      return true;
    } catch (thrown) {
      ledger.rethrowIfFatal(thrown);
      if (!ledger.vm.nextTemplate) throw thrown;
      // It stays due, for the next wake.
      if (stopping.aborted) return false;
      const error = await machines.explain(thrown);
      log.warn({ err: error, vm: ledger.name }, 'The VM could not be upgraded, and wakes as it was.');
      await ledger.commit(upgradeFailed(ledger.vm, hostId, target, error.toJSON()));
      return false;
    }
  }

  #lose(error: TorporError, pointer: SnapshotPointer): Change {
    const { vm } = this.#ledger;
    const interrupted = new TorporError(
      'interrupted',
      `The command's outcome is unknown, and its changes are lost. ${error.message}`,
    );
    const ended = pendingFailed(vm, interrupted.toJSON(), (pending) => pending.kind === 'exec');
    return combine(lost(vm, this.services.hostId, error.toJSON(), pointer, new Date()), ended);
  }

  async #switchTo({ guest, secrets, restore }: Started, change: Change): Promise<void> {
    const { name } = this.#ledger;
    // Before the record names it. A worker that is held up after that must not thaw it under a lease that has ended.
    this.services.watchdog.guard(restore.generation.token);
    try {
      await this.#ledger.write(change);
    } catch (error) {
      await guest.kill();
      throw error;
    }
    await this.services.step('restore:recorded', name);
    const previous = this.#guest;
    this.#use(guest, secrets);
    await previous?.kill();
    this.backoff.reset();
    this.#activity.restored();
    this.services.onRestore(restore.reason, restore.timings);
    this.thaw();
    await this.services.step('restore:thawed', name);
    await this.#ledger.publish();
  }

  #use(guest: Guest, secrets: GuestSecrets): void {
    this.#guest = guest;
    this.secrets = secrets;
    this.#placement.occupy(this.#ledger.vm.options);
    secrets.keepFresh(guest);
    void guest.ended.then(this.#alarm.ring);
  }
}
