// Finds the snapshot that `vm.restore` with `at` goes back to.
import { TorporError } from '../../../schemas/errors.js';
import type { VmData } from '../../../schemas/records/vm.js';
import type { WentBackTo } from '../../../schemas/commands/results.js';
import { asEarlier } from './kept-snapshots.js';
import { type OwnOrigin, ownOrigin } from './pasts.js';

/** The latest of the VM's stored, `earlier` and `kept` snapshots that was taken by `at`. Throws if there is none. */
export function snapshotAt(
  name: string,
  vm: VmData,
  at: string,
  now: Date,
): { origin: OwnOrigin; wentBackTo: WentBackTo } {
  const earlier = [...(vm.stored.foreign ? [] : [asEarlier(vm.stored, now)]), ...(vm.earlier ?? [])];
  const all = [...earlier, ...(vm.kept ?? [])]
    // Older records say only when a snapshot was replaced, which is never before it was taken.
    .map((each) => ({ snapshot: each.name, takenAt: each.takenAt ?? each.replacedAt }))
    .sort((a, b) => Date.parse(b.takenAt) - Date.parse(a.takenAt));
  const wentBackTo = all.find(({ takenAt }) => Date.parse(takenAt) <= Date.parse(at));
  const origin = wentBackTo && ownOrigin({ ...vm, earlier }, wentBackTo.snapshot);
  if (origin) return { origin, wentBackTo };
  const oldest = all.at(-1);
  const problem = oldest
    ? `The oldest snapshot that ${name} keeps is from ${oldest.takenAt}, which is after ${at}. Choose a later time`
    : `${name} has no snapshot of its own yet. Wait for its first checkpoint`;
  const remedy = `${problem}, or name a snapshot. The option "keepSnapshots" says how many a VM keeps.`;
  throw new TorporError('not_found', remedy);
}
