// Which of a VM's own snapshots stay, and for how long.
import type { SnapshotPointer, VmData } from '../../../schemas/records/vm.js';
import { durationMs } from '../../../schemas/values/duration.js';
import { DEFAULT_OPTIONS, type Options } from '../../../schemas/values/options.js';
import type { Earlier, Kept } from '../../../schemas/values/views.js';

const KEPT_SNAPSHOTS = 3;
/** The limit applies to each reason separately, so that a loop of rollbacks does not push out the state from before an upgrade. */
const KEPT_REPLACED = 5;

/** `keepSnapshots` counts the stored snapshot too, which is not among the `earlier` ones. */
export function keptSnapshots(earlier: Earlier[], { keepSnapshots = KEPT_SNAPSHOTS }: Options): Earlier[] {
  return earlier.slice(0, keepSnapshots - 1);
}

export function checkpointMs({ checkpoint }: Options): number {
  return durationMs(checkpoint === 'reply' ? DEFAULT_OPTIONS.checkpoint : checkpoint);
}

/**
 * The `earlier` snapshots once `next` is the stored one. Quiet checkpoints can come seconds apart, so a quiet one
 * is kept only if `next` is quiet too, and no more often than the option `checkpoint` says. It is also kept
 * before a rollback, which may be to that very snapshot.
 */
export function earlierAfter(vm: VmData, next: SnapshotPointer, time: Date): Earlier[] {
  const { stored, earlier = [], options } = vm;
  const ageMs = time.getTime() - Date.parse(earlier[0]?.replacedAt ?? vm.createdAt);
  const isQuietKept = next.isToBeReplaced ?? (next.isQuiet && ageMs >= checkpointMs(options));
  if (stored.foreign || (stored.isQuiet && !isQuietKept)) return earlier;
  const joining = asEarlier(stored, time);
  // A rollback may be to the oldest snapshot, and may have to be tried again. Until it is done, one more is kept.
  if (next.isToBeReplaced)
    return keptSnapshots(earlier, options).length < earlier.length ? earlier : [joining, ...earlier];
  return keptSnapshots([joining, ...earlier], options);
}

export function asEarlier({ digest, takenAt }: SnapshotPointer, replacedAt: Date): Earlier {
  return {
    name: `auto-${digest.slice(0, 12)}`,
    digest,
    ...(takenAt && { takenAt }),
    replacedAt: replacedAt.toISOString(),
  };
}

/** Adds the snapshot of a replaced state to the VM's `kept` ones, and drops those over the limit. */
export function keptWith(newest: Kept, older: Kept[]): Kept[] {
  const all = [newest, ...older.filter(({ name }) => name !== newest.name)];
  const surplus = all.filter(({ reason }) => reason === newest.reason).slice(KEPT_REPLACED);
  return all.filter((each) => !surplus.includes(each));
}
