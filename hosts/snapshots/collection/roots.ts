// The roots of garbage collection: the records on the bus that refer to snapshots.
import type { Position } from '../../../schemas/records/position.js';
import { NO_SNAPSHOT, type VmData } from '../../../schemas/records/vm.js';
import type { VmState } from '../../../schemas/values/views.js';
import type { Bus } from '../../../src/bus/bus.js';

/** The repositories whose records refer to snapshots. */
export type RootRecords = Pick<Bus, 'vms' | 'snapshots' | 'templates'>;

export interface Root {
  kind: 'vm' | 'snapshot' | 'template';
  name: string;
  /** Set only for a VM. */
  state?: VmState;
  /** The digests of snapshots that must be in the store. */
  required: string[];
  /** The digests of snapshots that are kept if present, but may be missing or damaged. */
  optional: string[];
}

/**
 * A record that changes during the scan may be yielded twice. The snapshots of a record that was deleted after
 * `deletedAfterMs` are still kept, as a fork that was requested before the delete may not have its own record yet.
 */
export async function* listRoots(bus: RootRecords, deletedAfterMs = Infinity): AsyncGenerator<Root> {
  const toRoot = (
    kind: Root['kind'],
    name: string,
    digests: string[],
    deletedBy?: Position | null,
  ): Root => ({
    kind,
    name,
    required: deletedBy ? [] : digests,
    optional: deletedBy && deletedBy.timeUs / 1000 > deletedAfterMs ? digests : [],
  });
  const lastRevision = { vms: 0, snapshots: 0, templates: 0 };
  // A digest can move from a table not yet read into one already read, so a second round reads what has changed.
  for (let round = 0; round < 2; round++) {
    for await (const { value, revision } of bus.vms.entries(lastRevision.vms)) {
      lastRevision.vms = revision;
      if (value.vm) yield vmRoot(value.name, value.vm);
    }
    for await (const { value, revision } of bus.snapshots.entries(lastRevision.snapshots)) {
      lastRevision.snapshots = revision;
      const root = toRoot('snapshot', value.name, [value.digest, value.template.digest], value.deletedBy);
      const isStored = value.storingOn === undefined;
      yield isStored ? root : { ...root, required: [], optional: [...root.required, ...root.optional] };
    }
    for await (const { value, revision } of bus.templates.entries(lastRevision.templates)) {
      lastRevision.templates = revision;
      for (const { version, digest, deletedBy } of value.versions)
        yield toRoot('template', `${value.name}@${version}`, [digest], deletedBy);
    }
  }
}

function vmRoot(name: string, vm: VmData): Root {
  const { state, local, stored, template, nextTemplate = template, earlier = [], kept = [], pasts = [] } = vm;
  if (state === 'deleted') return { kind: 'vm', name, state, required: [], optional: [] };
  // A new fork can go back to its parent's snapshot, if the parent's host gets to store that.
  const isNewFork = stored.digest === NO_SNAPSHOT;
  const origin = isNewFork && vm.parent?.digest ? [{ digest: vm.parent.digest }] : [];
  return {
    kind: 'vm',
    name,
    state,
    required: [...(isNewFork ? [] : [stored]), template, nextTemplate, ...earlier].map(
      ({ digest }) => digest,
    ),
    // A rollback keeps the state that it replaced even if that is damaged, which must not block collection for ever.
    optional: [local, ...origin, vm.crashedDisk ?? local, ...kept, ...pasts.map((past) => past.template)].map(
      ({ digest }) => digest,
    ),
  };
}
