import { type TorporError, toTorporError } from '../../../../schemas/errors.js';
import { isSamePosition, type Position, START } from '../../../../schemas/records/position.js';
import { NO_SNAPSHOT, type SnapshotPointer, type VmRecord } from '../../../../schemas/records/vm.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import type { Observations } from '../../../../src/lifecycle/next-step.js';
import { asidesAfter } from '../../../../src/lifecycle/transitions/asides.js';
import { snapshotFailed, uploaded } from '../../../../src/lifecycle/transitions/snapshots.js';
import type { ActorServices, BusWith } from '../actor-services.js';
import { Job } from '../job.js';

export type UploaderDeps = BusWith<'closed'> &
  Pick<ActorServices, 'doorbell' | 'hostId' | 'inbox' | 'log' | 'record' | 'snapshots' | 'step'>;

/** Uploads the local snapshot in the background, and then trims the inbox and the cache behind it. */
export class Uploader {
  readonly backoff = new Backoff();
  /** Since when the store has lacked the latest snapshot. */
  unstoredSinceMs: number | undefined;
  #upload: { pointer: SnapshotPointer; job: Job<void>; isObsolete: boolean } | undefined;
  #trim: Job<void> | undefined;
  #trimmedTo: Position = START;
  /** The version of the record for which the cache was last told which snapshots to keep. */
  #cacheTrimmedFor: VmRecord | undefined;

  constructor(private readonly deps: UploaderDeps) {}

  get status(): Observations['upload'] {
    if (this.#upload || this.#trim) return 'working';
    return this.#unstored ? 'failing' : 'done';
  }

  /** Records what has finished and starts what is due. */
  async advance(): Promise<void> {
    const { bus, log, snapshots, record, doorbell, inbox } = this.deps;
    // After a rollback, a fall back to the stored snapshot or a delete, the upload is no part of the VM's past.
    if (this.#upload && !this.#unstored) this.#upload.isObsolete = true;
    if (this.#upload?.job.result) await this.#finishUpload();
    if (performance.now() >= this.backoff.readyAtMs) this.#startUpload({ isAwaited: false });

    this.unstoredSinceMs = this.#unstored && (this.unstoredSinceMs ?? performance.now());

    const { name, value, liveVm: vm } = record;
    if (this.#trim?.result) this.#trim = undefined;
    const cursor = vm?.stored.inbox ?? value.inbox;
    if (!this.#trim && !isSamePosition(cursor, this.#trimmedTo)) {
      this.#trimmedTo = cursor;
      const keep = vm ? asidesAfter(vm, cursor).map(({ position }) => position) : [];
      const trimmed = inbox.trim(cursor, keep).catch((error: unknown) => {
        if (!bus.closed.aborted) log.warn({ err: error, vm: name }, 'The inbox could not be trimmed.');
      });
      this.#trim = new Job(trimmed, doorbell);
    }

    const inUse = [vm?.local.digest, vm?.template.digest, vm?.nextTemplate?.digest, vm?.crashedDisk?.digest];
    const unstored = [
      this.#upload?.pointer.digest,
      ...(value.forking ?? []).map(({ taken }) => taken.digest),
    ];
    if (this.#cacheTrimmedFor !== value) snapshots.keepOnly(name, [...inUse, ...unstored]);
    this.#cacheTrimmedFor = value;
  }

  /** Returns once the local snapshot is in the store. */
  async storeNow(): Promise<void> {
    while (this.#unstored) {
      const isNewUpload = !this.#upload;
      this.#startUpload({ isAwaited: true });
      const error = await this.#finishUpload();
      if (error && isNewUpload) throw error;
    }
  }

  /** Stores a capture that forks start from, whatever becomes of the VM. The forks' own uploads join this one. */
  storeCapture(digest: string): Promise<void> {
    const stored = this.#storedDigest;
    const { pointer, job } = this.#upload ?? {};
    // An upload in progress has most of the same chunks, so this one follows it.
    const previous = job?.settled.then(({ status }) => (status === 'fulfilled' ? pointer?.digest : stored));
    return this.deps.snapshots.upload(digest, { isAwaited: true, previous: previous ?? stored });
  }

  /** A snapshot that the record keeps from being collected, and that shares chunks with the next. */
  get #storedDigest(): string | undefined {
    const vm = this.deps.record.liveVm;
    return vm?.stored.digest === NO_SNAPSHOT ? vm.parent?.digest : vm?.stored.digest;
  }

  get #unstored(): SnapshotPointer | undefined {
    const vm = this.deps.record.liveVm;
    return vm && vm.local.digest !== vm.stored.digest ? vm.local : undefined;
  }

  #startUpload({ isAwaited }: { isAwaited: boolean }): void {
    const pointer = this.#unstored;
    if (this.#upload || !pointer) return;
    const { record, snapshots, step } = this.deps;
    // An awaited upload is packed for speed. So is a quiet checkpoint: it is due within seconds, and is soon replaced.
    // So is a new fork's, which a lost host would take with it.
    const isUrgent = isAwaited || pointer.isQuiet === true || record.vm.stored.digest === NO_SNAPSHOT;
    const work = snapshots
      .upload(pointer.digest, { isAwaited: isUrgent, previous: this.#storedDigest })
      .then(() => step('upload:done', record.name));
    this.#upload = { pointer, job: new Job(work, this.deps.doorbell), isObsolete: false };
  }

  async #finishUpload(): Promise<TorporError | undefined> {
    if (!this.#upload) return undefined;
    const { pointer, job, isObsolete } = this.#upload;
    const result = await job.settled;
    this.#upload = undefined;
    this.#cacheTrimmedFor = undefined;
    if (isObsolete) return undefined;

    const { hostId, log, record } = this.deps;
    const { name, vm } = record;
    if (result.status === 'fulfilled') {
      this.backoff.reset();
      await record.commit(uploaded(vm, pointer, new Date()));
      return undefined;
    }
    const error = toTorporError(result.reason, 'store_unavailable');
    this.backoff.fail(performance.now());
    const message = 'The snapshot could not be stored. It stays on this host, which will try again.';
    log.warn({ err: error, vm: name }, message);
    if (vm.state !== 'failed') await record.commit(snapshotFailed(vm, hostId, error.toJSON()));
    return error;
  }
}
