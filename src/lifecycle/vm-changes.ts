// The state machine: each way in which a VM's record can change, and the events that say so.
import { toTime } from '../../schemas/duration.js';
import type { ErrorBody } from '../../schemas/errors.js';
import { EVENT_DATA, type EventData, type RestoreReason, type Timings } from '../../schemas/events.js';
import { Options } from '../../schemas/options.js';
import { isSamePosition, type Position } from '../../schemas/position.js';
import type { Cause, SnapshotPointer, SnapshotRecord, VmData } from '../../schemas/records.js';
import type { Earlier, Generation, TemplateVersion } from '../../schemas/views.js';
import type { Change } from './change.js';
import { afterMeasuring } from './keepalive.js';

const KEPT_SNAPSHOTS = 3;

/** A template or a named snapshot, as a starting point. */
export interface Origin extends Pick<VmData, 'template' | 'parent' | 'options' | 'agent' | 'family'> {
  digest: string;
  name: string | undefined;
}

export function originOf(snapshot: SnapshotRecord): Origin {
  const { name, digest, template, options, agent, vm, uid, family = uid } = snapshot;
  return { name, digest, template, options, agent, family, parent: { vm, uid, snapshot: name, digest } };
}

/** Variables are added to those inherited. Every other option is replaced. */
export function mergeOptions(inherited: Options, given: Partial<Options>): Options {
  return { ...inherited, ...given, env: { ...inherited.env, ...given.env } };
}

export function created(
  origin: Origin,
  given: Partial<Options>,
  facts: Pick<VmData, 'uid' | 'createdAt' | 'requestDigest' | 'filesOnly' | 'deleteAtMs'> & {
    inbox: Position;
    cause: Cause;
  },
): Change {
  const { uid, createdAt, requestDigest, filesOnly, deleteAtMs, inbox, cause } = facts;
  const { template, parent } = origin;
  const options = mergeOptions(filesOnly ? { ...origin.options, command: undefined } : origin.options, given);
  const pointer = { digest: origin.digest, name: origin.name, inbox, foreign: true };
  // A template's agent is already running, and would never see these.
  const isRestarted = given.command ?? (parent ? undefined : (given.cwd ?? Object.keys(given.env ?? {})[0]));
  const vm: VmData = {
    family: origin.family,
    ...{ uid, createdAt, requestDigest, template, parent, options, filesOnly, deleteAtMs },
    state: 'starting',
    agent: isRestarted === undefined && !filesOnly ? origin.agent : uid,
    generation: null,
    sequence: 0,
    nextReason: parent ? 'fork' : 'create',
    local: pointer,
    stored: pointer,
    pending: [],
    unsavedExecs: 0,
    unstoredExecs: 0,
    error: null,
  };
  const data = { uid, template, parent, labels: options.labels };
  return { record: { vm, attempts: null }, events: [{ kind: 'vm.created', data, cause }] };
}

export function changedOptions(before: Options, after: Options): (keyof Options)[] {
  return Options.keyof().options.filter(
    (name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]),
  );
}

/** Another command replaces the agent. New variables reach it when it is next started. */
export function updated(
  vm: VmData,
  { options, nextTemplate, deleteAtMs }: Pick<VmData, 'options' | 'nextTemplate' | 'deleteAtMs'>,
  cause: Cause,
): Change {
  const changed: string[] = changedOptions(vm.options, options);
  const isRetargeted = nextTemplate?.digest !== vm.nextTemplate?.digest;
  if (isRetargeted) changed.push('template');
  if (deleteAtMs !== vm.deleteAtMs) changed.push('deleteAfter');
  const agent = changed.includes('command') ? `${vm.uid}-${vm.sequence + 1}` : vm.agent;
  const data = EVENT_DATA['vm.updated'].parse({
    uid: vm.uid,
    changed,
    options,
    nextTemplate: nextTemplate ?? null,
    ...(deleteAtMs !== undefined && { deleteAt: toTime(deleteAtMs) }),
  });
  // A new `ttl` counts from now, so that it never deletes a VM on the spot.
  const idleSinceMs =
    changed.includes('ttl') && vm.state === 'hibernated' ? cause.position.timeUs / 1000 : vm.idleSinceMs;
  const upgradeError = isRetargeted ? undefined : vm.upgradeError;
  return {
    vm: {
      options,
      agent,
      nextTemplate,
      deleteAtMs,
      upgradeError,
      idleSinceMs,
      earlier: vm.earlier && kept(vm.earlier, options),
    },
    events: [{ kind: 'vm.updated', data, cause }],
  };
}

/** The VM stays as it was, and is not tried again unasked. */
export function upgradeFailed(
  { uid }: VmData,
  host: string,
  template: TemplateVersion,
  error: ErrorBody,
): Change {
  return {
    vm: { nextTemplate: undefined, upgradeError: error },
    events: [{ kind: 'upgrade.failed', data: { uid, host, template, error } }],
  };
}

export interface Restore {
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
      unsavedExecs: runningExecs(vm),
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

/** The VM as it is once it stands on `origin`. Its agent is the snapshot's. */
export function rebased(vm: VmData, origin: Origin, inbox: Position): VmData {
  const pointer = { digest: origin.digest, name: origin.name, inbox, foreign: true };
  const options = { ...vm.options, command: origin.options.command, cwd: origin.options.cwd };
  return {
    ...vm,
    template: origin.template,
    options,
    agent: origin.agent,
    filesOnly: undefined,
    local: pointer,
    stored: pointer,
    unstoredExecs: 0,
    // They would come back under the command of another template.
    earlier: origin.template.digest === vm.template.digest ? vm.earlier : undefined,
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
  const unsavedExecs = runningExecs(vm);
  return {
    local: pointer,
    error: null,
    unsavedExecs,
    unstoredExecs: vm.unstoredExecs + vm.unsavedExecs - unsavedExecs,
  };
}

/** A checkpoint has no name. */
export function snapshotTaken(vm: VmData, capture: Captured, name: string | null): Change {
  const data = { ...capturedData(vm, capture), snapshot: name };
  return { events: [{ kind: 'snapshot.taken', data, cause: capture.cause }] };
}

/** It counts even if a later capture is waiting, or a VM that is captured often would never trim its inbox. */
export function stored(vm: VmData, pointer: SnapshotPointer, time: Date): Change {
  const { digest, foreign } = vm.stored;
  const replaced = foreign
    ? []
    : [{ name: `auto-${digest.slice(0, 12)}`, digest, replacedAt: time.toISOString() }];
  return {
    vm: {
      stored: pointer,
      earlier: kept([...replaced, ...(vm.earlier ?? [])], vm.options),
      unstoredExecs: pointer.digest === vm.local.digest ? 0 : vm.unstoredExecs,
    },
  };
}

function kept(earlier: Earlier[], { keepSnapshots = KEPT_SNAPSHOTS }: Options): Earlier[] {
  return earlier.slice(0, keepSnapshots - 1);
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
export function lost(vm: VmData, host: string, error: ErrorBody, pointer: SnapshotPointer): Change {
  const toStored = pointer.digest === vm.stored.digest;
  return {
    record: { inbox: pointer.inbox },
    vm: {
      state: 'failed',
      error,
      local: pointer,
      nextReason: 'recover',
      parked: undefined,
      unsavedExecs: vm.unsavedExecs + (toStored ? vm.unstoredExecs : 0),
      unstoredExecs: toStored ? 0 : vm.unstoredExecs,
    },
    events: [{ kind: 'vm.failed', data: { uid: vm.uid, host, generation: vm.generation, error } }],
  };
}

/** The tombstone keeps no `env`. */
export function deleted(vm: VmData, by: Cause | 'ttl' | 'deadline'): Change {
  return {
    record: { attempts: null },
    vm: {
      state: 'deleted',
      error: null,
      parked: undefined,
      ...{ nextTemplate: undefined, earlier: undefined, unplaced: undefined, deleteAtMs: undefined },
      options: { ...vm.options, env: {} },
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

function runningExecs(vm: VmData): number {
  return vm.pending.filter((pending) => pending.kind === 'exec').length;
}

function capturedData(
  vm: VmData,
  { host, pointer, timings }: Captured,
): Omit<EventData<'vm.evicted'>, 'reason'> {
  return { uid: vm.uid, host, generation: vm.generation, digest: pointer.digest, timings };
}
