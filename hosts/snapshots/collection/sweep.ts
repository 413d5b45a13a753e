// Frees an object in two steps, a grace apart. Whoever saw it in its place before the first has named it on the
// bus by the second, so neither side needs a lock or a conditional delete.
import type { StoreReport } from '../../../schemas/records/store.js';
import { atOnce } from '../at-once.js';
import { ASIDE, asideKey, contentOf, type Store, type StoredObject } from '../stores/store.js';
import type { Marks } from './mark.js';

interface SweepRules {
  /** On the store's clock: a grace before the marking began. */
  oldUntilMs: number;
  inheritedUntilMs: number;
  dryRun: boolean;
  /** Called before each change, and throws to stop it. */
  proceed: () => Promise<void>;
}

type Tally = Pick<StoreReport, Extract<keyof StoreReport, `${string}Objects` | `${string}Bytes`>>;

export async function sweep(store: Store, { live, obstacle }: Marks, rules: SweepRules): Promise<Tally> {
  const { oldUntilMs, inheritedUntilMs, dryRun, proceed } = rules;
  const tally: Tally = {
    storedObjects: 0,
    storedBytes: 0,
    freedObjects: 0,
    freedBytes: 0,
    setAsideObjects: 0,
    setAsideBytes: 0,
    putBackObjects: 0,
  };
  const count = (what: 'stored' | 'freed' | 'setAside', { bytes }: StoredObject): void => {
    tally[`${what}Objects`]++;
    tally[`${what}Bytes`] += bytes;
  };
  const remove = async ({ key }: StoredObject): Promise<void> => {
    await proceed();
    if (!dryRun) await store.delete(key);
  };

  const visit = async (object: StoredObject): Promise<void> => {
    await proceed();
    const { key, writtenMs } = object;
    const content = contentOf(key);
    const isOld = writtenMs <= oldUntilMs;
    const isAside = content !== undefined && content.home !== key;
    const isUnused = content ? obstacle === null && !live.has(content.digest) : key.endsWith('.partial');

    if (isAside && live.has(content.digest)) {
      if (!(await store.has(content.home))) {
        if (!dryRun && !(await store.copy(key, content.home))) return;
        tally.putBackObjects++;
      }
      // While it is young, the delete that followed its copy may still be on its way.
      if (isOld) return remove(object);
    } else if (isUnused && isOld && (isAside || !content)) {
      count('freed', object);
      return remove(object);
    } else if (isUnused && isOld && writtenMs > inheritedUntilMs) {
      if (!dryRun && !(await store.copy(key, asideKey(key)))) return;
      await remove(object);
      count('setAside', object);
    }
    count('stored', object);
  };

  // What is aside comes first, so that this run never meets what it has itself moved there.
  for (const folder of [ASIDE, 'manifests', 'chunks'])
    await atOnce(store.transfersAtOnce, store.list(folder), visit);
  return tally;
}
