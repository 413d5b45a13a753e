// Finishes each `vm.fork` in a record's `forking`, with two jobs beside the loop: one creates the forks and publishes
// the result, and the other stores the snapshot. Both are safe to run again, so the VM's next owner just starts them anew.
import type { ForkOutcome } from '../../../../schemas/commands/vm/fork.js';
import { hasCode, toTorporError } from '../../../../schemas/errors.js';
import { isSamePosition } from '../../../../schemas/records/position.js';
import type { SnapshotRecord } from '../../../../schemas/records/snapshot.js';
import { type Forking, viewOf } from '../../../../schemas/records/vm.js';
import type { Bus } from '../../../../src/bus/bus.js';
import { Backoff } from '../../../../src/lifecycle/backoff.js';
import type { Observations } from '../../../../src/lifecycle/next-step.js';
import { captureLost, forkEnded } from '../../../../src/lifecycle/transitions/forks.js';
import { deleteIfUnforked } from '../../cleanup/fork-snapshot.js';
import type { DeletionBus } from '../../cleanup/snapshot-deletion.js';
import type { ActorServices } from '../actor-services.js';
import { Job } from '../job.js';
import type { VmMachine } from '../machine/machine.js';
import { askOwner } from './handlers/ask-owner.js';

/** A fork that has no result by then gets the error `timeout`. Its create stays queued. */
const CREATE_WAIT_MS = 240_000;
/** With the most forks, a result of longer messages might not fit in one message of the bus. */
const ERROR_CHARACTERS = 800;

export interface ForksDeps extends Pick<
  ActorServices,
  'doorbell' | 'log' | 'record' | 'snapshots' | 'step' | 'stopping'
> {
  bus: DeletionBus & Pick<Bus, 'closed' | 'commands' | 'results'>;
  machine: Pick<VmMachine, 'uploader'>;
}

interface Jobs {
  answer?: Job<void> | undefined;
  /** It gives false if the snapshot is lost. */
  store?: Job<boolean> | undefined;
}

export class Forks {
  /** The pause after a job has failed. */
  readonly backoff = new Backoff();
  /** By the command's id. */
  readonly #jobs = new Map<string, Jobs>();

  constructor(private readonly deps: ForksDeps) {}

  get status(): Observations['upload'] {
    const stores = this.#forking.map(({ cause }) => this.#jobs.get(cause.id)?.store);
    if (stores.includes(undefined)) return 'failing';
    return stores.some((job) => job?.result?.status !== 'fulfilled') ? 'working' : 'done';
  }

  /** When, on the monotonic clock, a job that has failed is started again. */
  get dueAtMs(): number {
    const isWaiting = ({ answer, store }: Jobs): boolean =>
      !store || (!answer && !this.deps.stopping.aborted);
    return [...this.#jobs.values()].some(isWaiting) ? this.backoff.readyAtMs : Infinity;
  }

  /** Starts both jobs while the fork is still being written to the record. The result waits for `recording`. */
  begin(fork: Forking, snapshot: SnapshotRecord, recording: Promise<void>): void {
    const { doorbell } = this.deps;
    const store = new Job(this.#store(fork, snapshot), doorbell);
    this.#jobs.set(fork.cause.id, {
      store,
      answer: new Job(this.#answer(fork, snapshot, recording), doorbell),
    });
  }

  /** Records the forks that have ended, and starts the jobs that are missing. */
  async advance(): Promise<void> {
    const { doorbell, record, stopping } = this.deps;
    // A command whose write to the record failed has jobs, and is not in the record.
    for (const id of this.#jobs.keys())
      if (!this.#forking.some(({ cause }) => cause.id === id)) this.#jobs.delete(id);
    for (const fork of this.#forking) {
      const known = this.#jobs.get(fork.cause.id);
      const jobs = { answer: this.#unlessFailed(known?.answer), store: this.#unlessFailed(known?.store) };
      this.#jobs.set(fork.cause.id, jobs);
      if (jobs.answer?.result && jobs.store?.result?.status === 'fulfilled') {
        await record.commit(forkEnded(record.value, fork, { isStored: jobs.store.result.value }));
        this.#jobs.delete(fork.cause.id);
        this.backoff.reset();
      } else if (performance.now() >= this.backoff.readyAtMs) {
        const find = (): Promise<SnapshotRecord | undefined> =>
          this.#find(fork).then((found) => found?.value);
        jobs.store ??= new Job(
          find().then((snapshot) => this.#store(fork, snapshot)),
          doorbell,
        );
        if (!stopping.aborted)
          jobs.answer ??= new Job(
            find().then((snapshot) => this.#answer(fork, snapshot)),
            doorbell,
          );
      }
    }
  }

  get #forking(): Forking[] {
    return this.deps.record.value.forking ?? [];
  }

  #unlessFailed<T>(job: Job<T> | undefined): Job<T> | undefined {
    const { log, record, stopping } = this.deps;
    if (job?.result?.status !== 'rejected') return job;
    const err: unknown = job.result.reason;
    if (!stopping.aborted)
      log.warn({ err, vm: record.name }, 'A fork could not be finished, and will be tried again.');
    this.backoff.fail(performance.now());
    return undefined;
  }

  /** Undefined if the snapshot was deleted, and its name has been used again. */
  async #find({ cause, taken }: Forking): ReturnType<Bus['snapshots']['get']> {
    const found = await this.deps.bus.snapshots.get(taken.snapshot);
    return found && isSamePosition(found.value.takenBy, cause.position) ? found : undefined;
  }

  async #answer(
    { cause, taken }: Forking,
    snapshot: SnapshotRecord | undefined,
    recording?: Promise<void>,
  ): Promise<void> {
    const { bus, record, step } = this.deps;
    const children = await Promise.all(
      (snapshot?.forks ?? []).map((name) => this.#create(name, { cause, taken }, snapshot)),
    );
    await recording;
    await step('fork:created', record.name);
    if (children.some(({ ok }) => !ok)) await deleteIfUnforked(bus, taken.snapshot);
    const vm = viewOf(record.value);
    const result = snapshot && vm && ({ ok: true, vm, snapshot: snapshot.name, children } as const);
    const error = captureLost(taken.snapshot).toJSON();
    await bus.results.slot(record.name, cause).settleJson(result ?? { ok: false, error });
  }

  /** The request's id is the snapshot's name, so that hosts can tell whether the snapshot has a fork still to come. */
  async #create(
    name: string,
    { cause, taken }: Forking,
    snapshot: SnapshotRecord | undefined,
  ): Promise<ForkOutcome> {
    const { bus, stopping } = this.deps;
    const request = { id: taken.snapshot, traceparent: cause.traceparent, timeoutMs: CREATE_WAIT_MS };
    try {
      await askOwner(
        this.deps,
        'vm.create',
        { ...snapshot?.forkOptions, vm: name, snapshot: taken.snapshot },
        request,
      );
      return { name, ok: true };
    } catch (thrown) {
      if (stopping.aborted || bus.closed.aborted) throw thrown;
      const error = toTorporError(thrown).toJSON();
      return { name, ok: false, error: { ...error, message: error.message.slice(0, ERROR_CHARACTERS) } };
    }
  }

  /** Stores the snapshot and says so in its record, or says there that it is lost. */
  async #store(fork: Forking, snapshot: SnapshotRecord | undefined): Promise<boolean> {
    const { bus, machine, record, snapshots, step } = this.deps;
    if (snapshot?.storingOn === undefined) return snapshot !== undefined && !snapshot.isLost;
    const isStored = await machine.uploader.storeCapture(snapshot.digest).then(
      () => true,
      (error: unknown) => {
        if (!hasCode(error, 'snapshot_damaged')) throw error;
        // The host that captured it may have stored it before it was lost.
        return snapshots.isStored(snapshot.digest);
      },
    );
    await step('fork:stored', record.name);
    for (let found; (found = await this.#find(fork)) && found.value.storingOn !== undefined;) {
      const { value, revision } = found;
      // No stored command causes this delete, so it gets a made-up position, with the present time.
      const deletedBy = value.deletedBy ?? { seq: value.takenBy.seq, timeUs: Date.now() * 1000 };
      const next = { ...value, storingOn: undefined, ...(!isStored && { isLost: true, deletedBy }) };
      const written = await bus.snapshots.put(value.name, next, revision);
      if (written === undefined) continue;
      // A conflict would have made an earlier try to empty the record give up.
      if (next.deletedBy) await bus.snapshots.emptyWhenUnused({ value: next, revision: written });
      break;
    }
    return isStored;
  }
}
