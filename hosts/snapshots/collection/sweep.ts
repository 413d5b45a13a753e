// The sweep phase of garbage collection. An unused object is first moved to the trash, and deleted a grace period
// later. By then any upload that saw it before the move has recorded it on the bus, so no lock or conditional delete
// is needed.
import type { StoreReport } from '../../../schemas/records/store.js';
import { forEachConcurrently } from '../extents/concurrency.js';
import { parseContentKey, type Store, type StoredObject, TRASH_FOLDER, trashKey } from '../stores/store.js';
import type { Marks } from './mark.js';

interface SweepOptions {
  /** Objects written up to this time are old. The time is one grace period before marking, by the store's clock. */
  oldUntilMs: number;
  /** Objects written up to this time may be another bus's, and are never moved to the trash. */
  inheritedUntilMs: number;
  dryRun: boolean;
  /** Called before each change, and throws to stop the sweep. */
  assertMayContinue: () => Promise<void>;
}

type SweepCounts = Pick<StoreReport, Extract<keyof StoreReport, `${string}Objects` | `${string}Bytes`>>;

export async function sweep(store: Store, marks: Marks, options: SweepOptions): Promise<SweepCounts> {
  const { live, obstacle } = marks;
  const { oldUntilMs, inheritedUntilMs, dryRun, assertMayContinue } = options;
  const counts: SweepCounts = {
    storedObjects: 0,
    storedBytes: 0,
    freedObjects: 0,
    freedBytes: 0,
    setAsideObjects: 0,
    setAsideBytes: 0,
    putBackObjects: 0,
  };
  const count = (what: 'stored' | 'freed' | 'setAside', { bytes }: StoredObject): void => {
    counts[`${what}Objects`]++;
    counts[`${what}Bytes`] += bytes;
  };
  const remove = async ({ key }: StoredObject): Promise<void> => {
    await assertMayContinue();
    if (!dryRun) await store.delete(key);
  };

  const visit = async (object: StoredObject): Promise<void> => {
    await assertMayContinue();
    const { key, writtenMs } = object;
    const content = parseContentKey(key);
    const isOld = writtenMs <= oldUntilMs;
    const isInTrash = content !== undefined && content.normalKey !== key;
    // A ".partial" file is what a crash left of a write to a directory store.
    const isUnused = content ? obstacle === null && !live.has(content.digest) : key.endsWith('.partial');

    if (isInTrash && live.has(content.digest)) {
      if (!(await store.has(content.normalKey))) {
        if (!dryRun && !(await store.copy(key, content.normalKey))) return;
        counts.putBackObjects++;
      }
      // A recent copy stays in the trash, because the delete of its original may still be in flight.
      if (isOld) return remove(object);
    } else if (isUnused && isOld && (isInTrash || !content)) {
      count('freed', object);
      return remove(object);
    } else if (isUnused && isOld && writtenMs > inheritedUntilMs) {
      if (!dryRun && !(await store.copy(key, trashKey(key)))) return;
      await remove(object);
      count('setAside', object);
    }
    count('stored', object);
  };

  // The trash comes first, so that this run never visits an object that it moved there itself.
  for (const folder of [TRASH_FOLDER, 'manifests', 'chunks'])
    await forEachConcurrently(store.transfersAtOnce, store.list(folder), visit);
  return counts;
}
