// What the bus's records keep alive.
import type { Position } from '../../../schemas/records/position.js';
import type { VmState } from '../../../schemas/values/views.js';
import type { Bus } from '../../../src/bus/bus.js';
import { snapshotTable, templateTable, vmTable } from '../../../src/bus/storage/table.js';

export interface Holder {
  kind: 'vm' | 'snapshot' | 'template';
  name: string;
  /** Of a VM. */
  state?: VmState;
  /** Snapshots that must be in the store. */
  needs: string[];
  /** Snapshots that are kept if they are there. */
  wants: string[];
}

/**
 * A record that changes meanwhile may come twice. What was deleted after `deletedAfterMs` is still wanted, as a
 * fork that was asked for before the delete may not have its own record yet.
 */
export async function* holders(bus: Bus, deletedAfterMs = Infinity): AsyncGenerator<Holder> {
  const unless = (
    deletedBy: Position | null | undefined,
    digests: string[],
  ): Pick<Holder, 'needs' | 'wants'> => ({
    needs: deletedBy ? [] : digests,
    wants: deletedBy && deletedBy.timeUs / 1000 > deletedAfterMs ? digests : [],
  });
  const read = { vms: 0, snapshots: 0, templates: 0 };
  // A digest can pass from a table that is yet to be read into one that has been. The second round reads only changes.
  for (let round = 0; round < 2; round++) {
    for await (const { value, revision } of vmTable(bus).entries(read.vms)) {
      read.vms = revision;
      const { name, vm } = value;
      if (!vm) continue;
      const {
        state,
        local,
        stored,
        template,
        nextTemplate = template,
        earlier = [],
        kept = [],
        pasts = [],
      } = vm;
      const needs = [stored, template, nextTemplate, ...earlier].map(({ digest }) => digest);
      // A rollback also keeps a state that is damaged, and that must not stop collection for good.
      const wants = [local, ...kept, ...pasts.map((past) => past.template)].map(({ digest }) => digest);
      yield {
        kind: 'vm',
        name,
        state,
        ...(state === 'deleted' ? { needs: [], wants: [] } : { needs, wants }),
      };
    }
    for await (const { value, revision } of snapshotTable(bus).entries(read.snapshots)) {
      read.snapshots = revision;
      yield {
        kind: 'snapshot',
        name: value.name,
        ...unless(value.deletedBy, [value.digest, value.template.digest]),
      };
    }
    for await (const { value, revision } of templateTable(bus).entries(read.templates)) {
      read.templates = revision;
      for (const { version, digest, deletedBy } of value.versions)
        yield { kind: 'template', name: `${value.name}@${version}`, ...unless(deletedBy, [digest]) };
    }
  }
}
