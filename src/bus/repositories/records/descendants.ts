import { type Descendant, DescendantsRecord } from '../../../../schemas/records/descendants.js';
import type { Connection } from '../../connection/connection.js';
import { Table } from '../../storage/table.js';
import { TABLE } from '../../streams/definitions.js';

/** One record lists all the descendants of a VM, so that one compare-and-set keeps them to their limits on any host. */
export class Descendants {
  readonly #table: Table<DescendantsRecord>;

  constructor(bus: Connection) {
    this.#table = new Table(bus, TABLE.descendants, DescendantsRecord);
  }

  async of(root: string): Promise<Descendant[]> {
    return (await this.#table.get(root))?.value.entries ?? [];
  }

  /** Calls `change` again if another host has written first. An empty list leaves no record. */
  async update(root: string, change: (entries: Descendant[]) => Promise<Descendant[]>): Promise<void> {
    for (;;) {
      const before = await this.#table.get(root);
      const entries = await change(before?.value.entries ?? []);
      if (!before && entries.length === 0) return;
      const value = { ...before?.value, format: 1, entries } as const;
      const revision = await this.#table.put(root, value, before?.revision ?? 0);
      if (revision === undefined) continue;
      if (entries.length === 0) await this.#table.remove(revision);
      return;
    }
  }
}
