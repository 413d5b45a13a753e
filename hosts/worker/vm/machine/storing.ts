import { type TorporError, toTorporError } from '../../../../schemas/errors.js';
import { isSamePosition, type Position, START } from '../../../../schemas/records/position.js';
import type { SnapshotPointer } from '../../../../schemas/records/vm.js';
import type { Lane } from '../../../../src/bus/repositories/lane.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import { combine, liveVm } from '../../../../src/lifecycle/transitions/change.js';
import type { Facts } from '../../../../src/lifecycle/next-step.js';
import { snapshotFailed, stored } from '../../../../src/lifecycle/transitions/vm.js';
import type { Services } from '../../services.js';
import type { Alarm } from '../alarm.js';
import { Job } from '../job.js';
import type { Ledger } from '../owned-record.js';

/** Uploads the local snapshot in the background, and then trims the inbox and the cache behind it. */
export class Storing {
  readonly backoff = new Backoff();
  /** Since when the store has lacked the latest snapshot. */
  unstoredSinceMs: number | undefined;
  #upload: { pointer: SnapshotPointer; job: Job<void>; isObsolete: boolean } | undefined;
  #trim: Job<void> | undefined;
  #trimmedTo: Position = START;
  #tidiedFor: unknown;

  constructor(
    private readonly services: Services,
    private readonly ledger: Ledger,
    private readonly inbox: Lane,
    private readonly alarm: Alarm,
  ) {}

  get status(): Facts['storing'] {
    if (this.#upload || this.#trim) return 'working';
    return this.#unstored ? 'failing' : 'done';
  }

  /** Records what has finished and starts what is due. */
  async advance(): Promise<void> {
    // After a rollback, a fall back to the stored snapshot or a delete, it is no part of the VM's past.
    if (this.#upload && !this.#unstored) this.#upload.isObsolete = true;
    if (this.#upload?.job.outcome) await this.#finishUpload();
    if (performance.now() >= this.backoff.readyAtMs) this.#startUpload({ isAwaited: false });

    this.unstoredSinceMs = this.#unstored && (this.unstoredSinceMs ?? performance.now());

    const { name, record } = this.ledger;
    const vm = liveVm(record);
    if (this.#trim?.outcome) this.#trim = undefined;
    const cursor = vm?.stored.inbox ?? record.inbox;
    if (!this.#trim && !isSamePosition(cursor, this.#trimmedTo)) {
      this.#trimmedTo = cursor;
      const trimmed = this.inbox.trim(cursor).catch((error: unknown) => {
        if (!this.services.bus.closed.aborted)
          this.services.log.warn({ err: error, vm: name }, 'The inbox could not be trimmed.');
      });
      this.#trim = new Job(trimmed, this.alarm);
    }

    if (this.#tidiedFor !== record)
      this.services.snapshots.keepOnly(name, [
        vm?.local.digest,
        vm?.template.digest,
        vm?.nextTemplate?.digest,
        this.#upload?.pointer.digest,
      ]);
    this.#tidiedFor = record;
  }

  /** Returns once the local snapshot is in the store. */
  async storeNow(): Promise<void> {
    while (this.#unstored) {
      const isFresh = !this.#upload;
      this.#startUpload({ isAwaited: true });
      const error = await this.#finishUpload();
      if (error && isFresh) throw error;
    }
  }

  get #unstored(): SnapshotPointer | undefined {
    const vm = liveVm(this.ledger.record);
    return vm && vm.local.digest !== vm.stored.digest ? vm.local : undefined;
  }

  #startUpload({ isAwaited }: { isAwaited: boolean }): void {
    const pointer = this.#unstored;
    if (this.#upload || !pointer) return;
    const { snapshots, step } = this.services;
    // A quiet checkpoint is due in the store within seconds, and is soon replaced, so it is not worth packing well.
    const uploaded = snapshots
      .upload(pointer.digest, { isAwaited: isAwaited || pointer.isQuiet === true })
      .then(() => step('upload:done', this.ledger.name));
    this.#upload = { pointer, job: new Job(uploaded, this.alarm), isObsolete: false };
  }

  async #finishUpload(): Promise<TorporError | undefined> {
    if (!this.#upload) return undefined;
    const { pointer, job, isObsolete } = this.#upload;
    const outcome = await job.settled;
    this.#upload = undefined;
    this.#tidiedFor = undefined;
    if (isObsolete) return undefined;

    const { name, vm } = this.ledger;
    if (outcome.ok) {
      this.backoff.reset();
      await this.ledger.commit(
        combine(stored(vm, pointer, new Date()), vm.state === 'failed' ? {} : { vm: { error: null } }),
      );
      return undefined;
    }
    const error = toTorporError(outcome.error, 'store_unavailable');
    this.backoff.fail(performance.now());
    this.services.log.warn(
      { err: error, vm: name },
      'The snapshot could not be stored. It stays on this host, which will try again.',
    );
    if (vm.state !== 'failed')
      await this.ledger.commit(snapshotFailed(vm, this.services.hostId, error.toJSON()));
    return error;
  }
}
