import { type Provenance, provenanceOf } from '../../schemas/records/provenance.js';
import type { SnapshotRecord } from '../../schemas/records/snapshot.js';
import type { VmData } from '../../schemas/records/vm.js';

/** A template or a snapshot from which a VM starts or continues. */
export interface Origin
  extends Pick<VmData, 'template' | 'parent' | 'options' | 'agent' | 'family'>, Provenance {
  digest: string;
  name: string | undefined;
  /** The uid of the VM that the snapshot was taken from. */
  takenFrom?: string;
  /** The host that has the snapshot's only copy, while it is not stored. */
  storingOn?: string | undefined;
  /** True of a template and of a fresh boot, whatever their options say. */
  holdsNoSecrets?: boolean;
  /** An upgrade made the snapshot for this VM, so all its options replace the VM's. */
  isUpgrade?: boolean;
}

export function originOf(snapshot: SnapshotRecord): Origin {
  const { name, digest, template, options, agent, vm, uid, family = uid, storingOn } = snapshot;
  const parent = { vm, uid, snapshot: name, digest };
  const provenance = provenanceOf(snapshot);
  return { name, digest, template, options, agent, family, parent, takenFrom: uid, storingOn, ...provenance };
}
