// The state machine: each way in which a VM starts, stops or fails, and the events that say so.
import type { ErrorBody } from '../../../schemas/errors.js';
import type { EventData, RestoreReason, Timings } from '../../../schemas/events/events.js';
import { DEFAULT_OPTIONS } from '../../../schemas/values/options.js';
import { isSamePosition, type Position } from '../../../schemas/records/position.js';
import { provenanceOf } from '../../../schemas/records/provenance.js';
import type { Cause, PendingExec, SnapshotPointer, VmData } from '../../../schemas/records/vm.js';
import type { Generation } from '../../../schemas/values/views.js';
import type { Change } from './change.js';
import { afterMeasuring } from '../keepalive.js';
import { earlierAfter } from '../history/kept-snapshots.js';

const KEPT_LOSSES = 5;

export interface Restore extends Pick<EventData<'vm.restored'>, 'replaced' | 'replacedError' | 'promoted'> {
  host: string;
  generation: Generation;
  reason: RestoreReason;
  timings: Timings;
  cause: Cause | undefined;
}

export function restored(vm: VmData, { cause, ...restore }: Restore): Change {
  const { uid, template, local } = vm;
  const lostExecs = vm.nextReason === 'recover' ? vm.unsavedExecs : 0;
  const data = {
    uid,
    ...restore,
    snapshot: local.name ?? local.digest,
    digest: local.digest,
    template,
    lostExecs,
    memoryLost: restore.reason === 'boot' || restore.reason === 'upgrade',
  };
  return {
    // While the VM could not be restored, refusals may have moved the cursor past messages that it must replay.
    record: restore.reason === 'recover' ? { inbox: local.inbox } : {},
    vm: {
      state: 'running',
      generation: restore.generation,
      nextReason: 'wake',
      error: null,
      unsavedExecs: changingExecs(vm).length,
      run: restore.reason === 'wake' ? vm.run : restore.generation.counter,
      ...{
        parked: undefined,
        caught: undefined,
        unplaced: undefined,
        isWakeOwed: undefined,
        idleSinceMs: undefined,
      },
      lastHost: restore.host,
      rhythm: afterMeasuring(
        vm.rhythm,
        'wakeMs',
        (restore.timings.totalMs ?? 0) - (restore.reason === 'wake' ? 0 : (restore.timings.fetchMs ?? 0)),
      ),
    },
    events: [{ kind: 'vm.restored', data, cause }],
  };
}

export interface Captured {
  host: string;
  pointer: SnapshotPointer;
  timings: Timings;
  cause?: Cause | undefined;
}

/** How a VM was when it went to sleep. */
export type Unfinished = Pick<VmData, 'parked' | 'caught' | 'isWakeOwed' | 'idleSinceMs'>;

export function evicted(
  vm: VmData,
  capture: Captured,
  reason: EventData<'vm.evicted'>['reason'],
  unfinished?: Unfinished,
): Change {
  const evicts = vm.pending.filter((pending) => pending.kind === 'evict');
  const cause = capture.cause ?? evicts[0]?.cause;
  return {
    vm: {
      ...afterCapture(vm, capture),
      ...unfinished,
      state: 'hibernated',
      rhythm: afterMeasuring(vm.rhythm, 'captureMs', capture.timings.totalMs),
      pending: vm.pending.filter((pending) => pending.kind !== 'evict'),
    },
    events: [{ kind: 'vm.evicted', data: { ...capturedData(vm, capture), reason }, cause }],
    results: evicts.map((evict) => ({ cause: evict.cause })),
  };
}

/** Whatever the VM did before this instant is now in its local snapshot. */
export function afterCapture(vm: VmData, { pointer }: Pick<Captured, 'pointer'>): Partial<VmData> {
  const unsavedExecs = changingExecs(vm).length;
  return {
    local: pointer,
    error: null,
    unsavedExecs,
    unstoredExecs: vm.unstoredExecs + vm.unsavedExecs - unsavedExecs,
  };
}

/** A checkpoint has no name. */
export function snapshotTaken(vm: VmData, capture: Captured, name: string | null): Change {
  const isQuiet = name === null && capture.pointer.isQuiet;
  const data = { ...capturedData(vm, capture), snapshot: name, ...(isQuiet && { reason: 'quiet' as const }) };
  return { events: [{ kind: 'snapshot.taken', data, cause: capture.cause }] };
}

/** It counts even if a later capture is waiting, or a VM that is captured often would never trim its inbox. */
export function stored(vm: VmData, pointer: SnapshotPointer, time: Date): Change {
  return {
    vm: {
      stored: pointer,
      earlier: earlierAfter(vm, pointer, time),
      unstoredExecs: pointer.digest === vm.local.digest ? 0 : vm.unstoredExecs,
    },
  };
}

/** A reason that stays is told once. */
export function unplaced({ uid, unplaced: before }: VmData, error: ErrorBody): Change | undefined {
  return before?.message === error.message
    ? undefined
    : { vm: { unplaced: error }, events: [{ kind: 'vm.unplaced', data: { uid, error } }] };
}

/** A fault that repeats is told once. */
export function snapshotFailed(vm: VmData, host: string, error: ErrorBody): Change {
  const isNews = vm.error?.code !== error.code;
  return {
    vm: { error },
    events: isNews ? [{ kind: 'snapshot.failed', data: { uid: vm.uid, host, error } }] : [],
  };
}

export function failed(vm: VmData, host: string, error: ErrorBody, cause?: Cause): Change {
  const data = { uid: vm.uid, host, generation: vm.generation, error };
  const isNews = vm.error?.code !== error.code;
  const isWakeOwed = error.retryable ? vm.isWakeOwed : undefined;
  return {
    vm: { state: 'failed', error, isWakeOwed, unplaced: undefined },
    events: isNews ? [{ kind: 'vm.failed', data, cause }] : [],
  };
}

/** All since `pointer` is gone. Only a recovery rewinds the inbox. */
export function lost(
  vm: VmData,
  host: string,
  error: ErrorBody,
  pointer: SnapshotPointer,
  time: Date,
): Change {
  const toStored = pointer.digest === vm.stored.digest;
  const execs = vm.unsavedExecs + (toStored ? vm.unstoredExecs : 0);
  const loss = { at: time.toISOString(), since: pointer.takenAt, execs, reason: error.message };
  // A recovery that has to go further back is still the same loss.
  const before = (vm.losses ?? []).slice(vm.nextReason === 'recover' ? 1 : 0);
  return {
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
    events: [{ kind: 'vm.failed', data: { uid: vm.uid, host, generation: vm.generation, error } }],
  };
}

/** The tombstone keeps none of the options, as they may be secret. */
export function deleted(vm: VmData, by: Cause | 'ttl' | 'deadline'): Change {
  return {
    record: { attempts: null },
    vm: {
      state: 'deleted',
      error: null,
      parked: undefined,
      ...{ nextTemplate: undefined, earlier: undefined, unplaced: undefined, deleteAtMs: undefined },
      ...{ kept: undefined, pasts: undefined, unchangedSince: undefined, lockHolders: undefined },
      ...provenanceOf({}),
      upgradeError: undefined,
      options: DEFAULT_OPTIONS,
      isClearOwed: true,
    },
    events: [
      typeof by === 'string'
        ? { kind: 'vm.deleted', data: { uid: vm.uid, reason: by } }
        : { kind: 'vm.deleted', data: { uid: vm.uid }, cause: by },
    ],
  };
}

export function runOf(vm: VmData): number {
  return vm.run ?? 0;
}

/** On the wall clock: until when this message gives a sleeping VM no cause to wake. */
export function parkedUntilMs({ parked }: VmData, message: Position): number {
  return parked && isSamePosition(parked.position, message) ? (parked.untilMs ?? Infinity) : 0;
}

/** Those in progress that may change the VM. */
export function changingExecs(vm: VmData): PendingExec[] {
  return vm.pending.filter((pending) => pending.kind === 'exec').filter(({ onlyReads }) => !onlyReads);
}

function capturedData(
  vm: VmData,
  { host, pointer, timings }: Captured,
): Omit<EventData<'vm.evicted'>, 'reason'> {
  return { uid: vm.uid, host, generation: vm.generation, digest: pointer.digest, timings };
}
