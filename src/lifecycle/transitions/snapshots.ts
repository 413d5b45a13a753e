// How captures and uploads move a VM's `local` and `stored` snapshots.
import type { ErrorBody } from '../../../schemas/errors.js';
import type { EventData, Timings } from '../../../schemas/events/events.js';
import type { EventCause } from '../../../schemas/records/cause.js';
import type { SnapshotPointer, VmData } from '../../../schemas/records/vm.js';
import { earlierAfter } from '../history/kept-snapshots.js';
import { asidesAfter } from './asides.js';
import { type Change, combine } from './change.js';
import { changingExecs } from './commands.js';
import { change } from './make-change.js';
import { changingTunnels } from './tunnels.js';

export interface Capture {
  host: string;
  pointer: SnapshotPointer;
  timings: Timings;
  cause?: EventCause | undefined;
  /** The VM's tunnels as the capture left them. */
  tunnels?: VmData['tunnels'];
}

/** Whatever the VM did before this instant is now in its local snapshot. */
export function captured(vm: VmData, capture: Pick<Capture, 'pointer' | 'tunnels'>): Change {
  const { pointer, tunnels = vm.tunnels } = capture;
  const unsavedExecs = changingExecs(vm).length + changingTunnels({ tunnels }).length;
  const unstoredExecs = vm.unstoredExecs + vm.unsavedExecs - unsavedExecs;
  return change({ vm: { local: pointer, error: null, tunnels, unsavedExecs, unstoredExecs } });
}

/** `name` is null for a checkpoint. */
export function snapshotTaken(vm: VmData, capture: Capture, name: string | null): Change {
  const quiet = name === null && capture.pointer.isQuiet ? { reason: 'quiet' as const } : undefined;
  const data = { ...captureEventData(vm, capture), snapshot: name, ...quiet };
  return change({ events: [{ kind: 'snapshot.taken', data, cause: capture.cause }] });
}

/** Moves `stored`, even if a later capture is waiting. Otherwise a VM that is captured often would never trim its inbox. */
export function stored(vm: VmData, pointer: SnapshotPointer, time: Date): Change {
  const unstoredExecs = pointer.digest === vm.local.digest ? 0 : vm.unstoredExecs;
  const asides = asidesAfter(vm, pointer.inbox);
  const earlier = earlierAfter(vm, pointer, time);
  return change({
    vm: { stored: pointer, earlier, unstoredExecs, asides: asides.length > 0 ? asides : undefined },
  });
}

/** Like `stored`, and clears the error of an earlier upload. A failed VM keeps the error that says why it failed. */
export function uploaded(vm: VmData, pointer: SnapshotPointer, time: Date): Change {
  const errorCleared = vm.state === 'failed' ? undefined : change({ vm: { error: null } });
  return combine(stored(vm, pointer, time), errorCleared);
}

/** Emits `snapshot.failed` only when the error's code changes. */
export function snapshotFailed({ uid, error: before }: VmData, host: string, error: ErrorBody): Change {
  return change({
    vm: { error },
    events: before?.code === error.code ? [] : [{ kind: 'snapshot.failed', data: { uid, host, error } }],
  });
}

export function captureEventData(vm: VmData, capture: Capture): Omit<EventData<'vm.evicted'>, 'reason'> {
  const { host, pointer, timings } = capture;
  return { uid: vm.uid, host, generation: vm.generation, digest: pointer.digest, timings };
}
