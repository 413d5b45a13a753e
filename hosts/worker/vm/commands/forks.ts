// Finishes each `vm.fork` in a record's `forking`, with two jobs beside the loop: one creates the forks and publishes
// the result, and the other stores the snapshot. Both are safe to run again, so the VM's next owner just starts them anew.
import { setTimeout } from 'node:timers/promises';
import type { ForkOutcome } from '../../../../schemas/commands/vm/fork.js';
import { hasCode, toTorporError } from '../../../../schemas/errors.js';
import type { Cause } from '../../../../schemas/records/cause.js';
import { isSamePosition } from '../../../../schemas/records/position.js';
import type { SnapshotRecord } from '../../../../schemas/records/snapshot.js';
import { type Forking, viewOf } from '../../../../schemas/records/vm.js';
import type { Bus } from '../../../../src/bus/bus.js';
import type { Observations } from '../../../../src/lifecycle/next-step.js';
import { captureLost, forkEnded } from '../../../../src/lifecycle/transitions/forks.js';
import { createIdOf, deleteIfUnforked, madeUpDeletePosition } from '../../cleanup/fork-snapshot.js';
import type { DeletionBus } from '../../cleanup/snapshot-deletion.js';
import type { ActorServices } from '../actor-services.js';
import { Job } from '../job.js';
import type { VmMachine } from '../machine/machine.js';
import { askOwner } from './handlers/ask-owner.js';
import { scheduleDeletion } from './handlers/name-snapshot.js';

/** A fork that has no result by then gets the error `timeout`. Its create stays queued. */
const CREATE_WAIT_MS = 240_000;
/** Each fork's error is cut to this length, so that the result fits in one message of the bus even if all forks fail. */
const ERROR_CHARACTERS = 800;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 4000;

export interface ForksDeps extends Pick<
  ActorServices,
  'doorbell' | 'log' | 'record' | 'snapshots' | 'step' | 'stopping'
> {
  bus: DeletionBus & Pick<Bus, 'closed' | 'commands' | 'results' | 'wakeUps'>;
  machine: Pick<VmMachine, 'uploader'>;
}

interface Jobs {
  answer: Job<void>;
  /** It gives false if the snapshot is lost. */
  store: Job<boolean>;
  isStoreFailing: boolean;
}

export class Forks {
  /** By the command's id. */
  readonly #jobs = new Map<string, Jobs>();
  readonly #closing = new AbortController();

  constructor(private readonly deps: ForksDeps) {}

  get status(): Observations['upload'] {
    const storing = [...this.#jobs.values()].filter(({ store }) => !store.result);
    if (storing.length === 0) return 'done';
    return storing.some(({ isStoreFailing }) => isStoreFailing) ? 'failing' : 'working';
  }

  /** Starts both jobs while the fork is still being written to the record. The result waits for `recording`. */
  begin(fork: Forking, known?: SnapshotRecord, recording = Promise.resolve()): void {
    const { doorbell, stopping } = this.deps;
    const find = async (): Promise<SnapshotRecord | undefined> => known ?? (await this.#find(fork))?.value;
    const onStoreFailure = (): void => {
      jobs.isStoreFailing = true;
      doorbell.ring();
    };
    const tryToStore = async (): Promise<boolean> => {
      const snapshot = await find();
      jobs.isStoreFailing = false;
      return this.#store(fork, snapshot);
    };
    const store = this.#keepTrying(tryToStore, [], onStoreFailure);
    // If the write fails, the command will be run again.
    const isRecorded = recording.then(
      () => true,
      () => false,
    );
    const answer = this.#keepTrying(async () => this.#answer(fork, await find(), isRecorded), [stopping]);
    const jobs = {
      store: new Job(store, doorbell),
      answer: new Job(answer, doorbell),
      isStoreFailing: false,
    };
    this.#jobs.set(fork.cause.id, jobs);
  }

  /** Records the forks that have ended, and starts the jobs of those that an earlier owner left. */
  async advance(): Promise<void> {
    const { record } = this.deps;
    const forking = record.value.forking ?? [];
    for (const id of this.#jobs.keys())
      if (!forking.some(({ cause }) => cause.id === id)) this.#jobs.delete(id);
    for (const fork of forking) {
      const { answer, store } = this.#jobs.get(fork.cause.id) ?? {};
      if (!store) this.begin(fork);
      if (answer?.result?.status !== 'fulfilled' || store?.result?.status !== 'fulfilled') continue;
      await record.commit(forkEnded(record.value, fork, { isStored: store.result.value }));
      this.#jobs.delete(fork.cause.id);
    }
  }

  /** Call when the actor ends. No job is tried again after that. */
  close(): void {
    this.#closing.abort();
  }

  /** The loop cannot do the retries, as it may be waiting for this very snapshot, to roll the VM back to it. */
  async #keepTrying<T>(work: () => Promise<T>, signals: AbortSignal[], onFailure?: () => void): Promise<T> {
    const { bus, log, record } = this.deps;
    const { signal } = this.#closing;
    for (let pauseMs = FIRST_RETRY_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_RETRY_MS)) {
      try {
        return await work();
      } catch (err) {
        if ([signal, bus.closed, ...signals].some(({ aborted }) => aborted)) throw err;
        if (pauseMs === FIRST_RETRY_MS)
          log.warn({ err, vm: record.name }, 'A fork could not be finished, and will be tried again.');
        onFailure?.();
        await setTimeout(pauseMs, undefined, { signal });
      }
    }
  }

  /** Undefined if the snapshot was deleted, and its name has been used again. */
  async #find({ cause, taken }: Forking): ReturnType<Bus['snapshots']['get']> {
    const found = await this.deps.bus.snapshots.get(taken.snapshot);
    return found && isSamePosition(found.value.takenBy, cause.position) ? found : undefined;
  }

  async #answer(
    { cause, taken }: Forking,
    snapshot: SnapshotRecord | undefined,
    isRecorded: Promise<boolean>,
  ): Promise<void> {
    const { bus, record, step } = this.deps;
    const [children] = await Promise.all([
      Promise.all(snapshot?.forks?.map((name) => this.#create(name, cause, snapshot)) ?? []),
      snapshot && scheduleDeletion(bus, snapshot),
    ]);
    if (!(await isRecorded)) return;
    await step('fork:created', record.name);
    if (children.some(({ ok }) => !ok)) await deleteIfUnforked(bus, taken.snapshot);
    const vm = viewOf(record.value);
    const result = snapshot && vm && ({ ok: true, vm, snapshot: snapshot.name, children } as const);
    const error = captureLost(taken.snapshot).toJSON();
    await bus.results.slot(record.name, cause).settleJson(result ?? { ok: false, error });
  }

  async #create(name: string, cause: Cause, snapshot: SnapshotRecord): Promise<ForkOutcome> {
    const { bus, stopping } = this.deps;
    const request = { ...cause, id: createIdOf(snapshot), timeoutMs: CREATE_WAIT_MS };
    try {
      await askOwner(
        this.deps,
        'vm.create',
        { ...snapshot.forkOptions, vm: name, snapshot: snapshot.name },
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
      const deletedBy = value.deletedBy ?? madeUpDeletePosition(value);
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
