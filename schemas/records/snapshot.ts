// A named snapshot. This is a stored format.
import { z } from 'zod';
import { ForkOptions } from '../commands/vm/fork.js';
import { Name } from '../values/names.js';
import { Options } from '../values/options.js';
import { Snapshot } from '../values/views.js';
import { Position } from './position.js';
import { heldSecretsOf, Provenance } from './provenance.js';

export const SnapshotRecord = Snapshot.omit({ heldSecrets: true, isStoring: true }).extend({
  format: z.literal(1),
  options: Options,
  /** The `agent` and `family` that the VM's record had when the snapshot was taken. See vm.ts. */
  agent: z.string().nullable(),
  family: z.string().optional(),
  ...Provenance.shape,
  /** The VMs that the snapshot was taken for. If this is set, the snapshot is deleted with its last fork. */
  forks: z.array(Name).optional(),
  /** What `vm.fork` creates those VMs with. */
  forkOptions: ForkOptions.loose().optional(),
  /** The host that has the only copy, until the snapshot is stored. `isLost` is set if it never will be. */
  storingOn: z.string().optional(),
  isLost: z.boolean().optional(),
  /** The positions of the requests that took and deleted the snapshot. `deletedBy` is null while it exists. */
  takenBy: Position,
  deletedBy: Position.nullable(),
  /** The snapshot is deleted, and its options have been removed. */
  isEmptied: z.boolean().optional(),
});
export type SnapshotRecord = z.infer<typeof SnapshotRecord>;

export function snapshotViewOf(record: SnapshotRecord): Snapshot {
  const storing = record.storingOn !== undefined && { isStoring: true };
  return Snapshot.parse({ ...record, ...storing, heldSecrets: heldSecretsOf(record) });
}
