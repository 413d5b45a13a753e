// The state machine: each way in which a VM starts, stops, fails or ends, and the events that say so.
import type { ErrorBody } from '../../../schemas/errors.js';
import type { EventData, RestoreReason, Timings } from '../../../schemas/events/events.js';
import type { Cause, EventCause } from '../../../schemas/records/cause.js';
import { provenanceOf } from '../../../schemas/records/provenance.js';
import type { SnapshotPointer, StopNotes, VmData } from '../../../schemas/records/vm.js';
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import type { Sender } from '../../../schemas/values/sender.js';
import type { Generation } from '../../../schemas/values/views.js';
import { afterMeasuring } from '../keepalive.js';
import { type Change, combine } from './change.js';
import { changingExecs } from './commands.js';
import { change } from './make-change.js';
import { type Capture, captured, captureEventData } from './snapshots.js';
import { changingTunnels } from './tunnels.js';

const KEPT_LOSSES = 5;

export type EvictReason = EventData<'vm.evicted'>['reason'];

export type DeleteReason = NonNullable<EventData<'vm.deleted'>['reason']>;

/** How a guest ended by itself, and which way its VM goes on. */
export type Crash = Pick<EventData<'vm.failed'>, 'guestEnd' | 'keepsFiles'>;

export interface Restore extends Pick<EventData<'vm.restored'>, 'replaced' | 'replacedError' | 'promoted'> {
  host: string;
  generation: Generation;
  reason: RestoreReason;
  timings: Timings;
  guestProtocol: number;
  cause: EventCause | undefined;
}

/** The states `starting` and `hibernating` pass quickly, and have no event. Nor has an eviction that is called off. */
export const starting = (): Change => change({ vm: { state: 'starting' } });
export const hibernating = (): Change => change({ vm: { state: 'hibernating' } });
export const keptRunning = (): Change => change({ vm: { state: 'running' } });

export function restored(vm: VmData, { cause, guestProtocol, ...restore }: Restore): Change {
  const { uid, template, local } = vm;
  const { reason, generation, timings } = restore;
  // `wakeMs` predicts a later wake, which finds its snapshot cached, so the fetch of any other restore is left out.
  const wakeMs = (timings.totalMs ?? 0) - (reason === 'wake' ? 0 : (timings.fetchMs ?? 0));
  const data = {
    uid,
    ...restore,
    snapshot: local.name ?? local.digest,
    digest: local.digest,
    template,
    lostExecs: vm.nextReason === 'recover' ? vm.unsavedExecs : 0,
    memoryLost: reason === 'boot' || reason === 'upgrade',
  };
  return change({
    // While the VM could not be restored, refusals may have moved the cursor past messages that it must replay.
    record: reason === 'recover' ? { inbox: local.inbox } : {},
    vm: {
      state: 'running',
      generation,
      guestProtocol,
      nextReason: 'wake',
      error: null,
      unsavedExecs: changingExecs(vm).length + changingTunnels(vm).length,
      run: reason === 'wake' ? vm.run : generation.counter,
      parked: undefined,
      caught: undefined,
      crashedDisk: undefined,
      unplaced: undefined,
      isWakeOwed: undefined,
      idleSinceMs: undefined,
      lastHost: restore.host,
      rhythm: afterMeasuring(vm.rhythm, 'wakeMs', wakeMs),
    },
    events: [{ kind: 'vm.restored', data, cause }],
  });
}

/** Also answers each `vm.evict` that was waiting. */
export function evicted(
  vm: VmData,
  capture: Capture,
  reason: EvictReason,
  notes?: StopNotes,
  sender?: Sender,
): Change {
  const evicts = vm.pending.filter((pending) => pending.kind === 'evict');
  const cause = capture.cause ?? evicts[0]?.cause;
  const slept = change({
    vm: {
      ...notes,
      state: 'hibernated',
      rhythm: afterMeasuring(vm.rhythm, 'captureMs', capture.timings.totalMs),
      pending: vm.pending.filter((pending) => pending.kind !== 'evict'),
    },
    events: [{ kind: 'vm.evicted', data: { ...captureEventData(vm, capture), reason }, cause, sender }],
    results: evicts.map((evict) => ({ cause: evict.cause })),
  });
  return combine(captured(vm, capture), slept);
}

/** Emits `vm.unplaced` only when the reason changes. */
export function unplaced({ uid, unplaced: before }: VmData, error: ErrorBody): Change | undefined {
  if (before?.message === error.message) return undefined;
  return change({ vm: { unplaced: error }, events: [{ kind: 'vm.unplaced', data: { uid, error } }] });
}

/** The owner hands the VM to another host, or with null to none. */
export function released(owner: string | null): Change {
  return change({ record: { owner }, vm: { unplaced: undefined } });
}

/** The VM could not be restored. Emits `vm.failed` only when the error's code changes. */
export function failed(vm: VmData, host: string, error: ErrorBody, cause?: EventCause): Change {
  const data = { uid: vm.uid, host, generation: vm.generation, error };
  const isWakeOwed = error.retryable ? vm.isWakeOwed : undefined;
  return change({
    vm: { state: 'failed', error, isWakeOwed, unplaced: undefined },
    events: vm.error?.code === error.code ? [] : [{ kind: 'vm.failed', data, cause }],
  });
}

/** Everything since the snapshot `pointer` is gone. The inbox is rewound, so that the recovery replays it. */
export function lost(
  vm: VmData,
  host: string,
  error: ErrorBody,
  pointer: SnapshotPointer,
  time: Date,
  crash?: Crash,
): Change {
  const toStored = pointer.digest === vm.stored.digest;
  const execs = vm.unsavedExecs + (toStored ? vm.unstoredExecs : 0);
  const loss = { at: time.toISOString(), since: pointer.takenAt, execs, reason: error.message };
  // A recovery that has to go further back is still the same loss.
  const before = (vm.losses ?? []).slice(vm.nextReason === 'recover' ? 1 : 0);
  return change({
    record: { inbox: pointer.inbox },
    vm: {
      state: 'failed',
      error,
      local: pointer,
      nextReason: 'recover',
      parked: undefined,
      losses: [loss, ...before].slice(0, KEPT_LOSSES),
      unsavedExecs: execs,
      unstoredExecs: toStored ? 0 : vm.unstoredExecs,
    },
    events: [{ kind: 'vm.failed', data: { uid: vm.uid, host, generation: vm.generation, error, ...crash } }],
  });
}

/** Sets whether a VM that has lost its machine is woken even if it has no message. */
export const wakeOwed = (isWakeOwed: boolean): Change => change({ vm: { isWakeOwed } });

/** The tombstone keeps none of the options, as they may be secret. */
export function deleted(vm: VmData, by: Cause | DeleteReason): Change {
  const data = { uid: vm.uid, ...(typeof by === 'string' && { reason: by }) };
  const cause = typeof by === 'string' ? vm.lastMessage : by;
  return change({
    record: { attempts: null },
    vm: {
      state: 'deleted',
      error: null,
      parked: undefined,
      nextTemplate: undefined,
      earlier: undefined,
      crashedDisk: undefined,
      unplaced: undefined,
      deleteAtMs: undefined,
      lastMessage: undefined,
      asides: undefined,
      kept: undefined,
      pasts: undefined,
      unchangedSince: undefined,
      lockHolders: undefined,
      endedTunnels: undefined,
      ...provenanceOf({}),
      upgradeError: undefined,
      options: DEFAULT_OPTIONS,
      isClearOwed: true,
    },
    events: [{ kind: 'vm.deleted', data, cause }],
  });
}

/** What a deleted VM had elsewhere on the bus has been freed. */
export const cleared = (): Change => change({ vm: { isClearOwed: undefined, links: undefined } });

/** The number of the VM's present run. A run lasts through sleeps, and ends with a recovery or a replacement. */
export function runOf(vm: VmData): number {
  return vm.run ?? 0;
}
