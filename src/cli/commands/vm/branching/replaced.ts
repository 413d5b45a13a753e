import type { Restored } from '../../../../client/index.js';
import { note } from '../../../output.js';

/** Tells the way back from a promotion, a rollback or a boot. */
export function noteReplaced({
  name,
  replaced,
  replacedError,
}: Pick<Restored, 'name' | 'replaced' | 'replacedError'>): void {
  if (replaced === undefined) return;
  if (replacedError)
    note(
      `Its latest state could not be saved, so its last snapshot was kept instead. ${replacedError.message}`,
    );
  note(`To go back: torpor vm restore ${name} --snapshot ${replaced}`);
}
