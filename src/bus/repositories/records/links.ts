import { LinkEntry, LinkOrigin, type StoredLink } from '../../../../schemas/records/link.js';
import type { Connection } from '../../connection/connection.js';
import { Table } from '../../storage/table.js';
import { TABLE } from '../../streams/definitions.js';
import type { Vms } from './vms.js';

/** An index from each link's id to its VM, and the origin under which the gateways serve links. */
export class Links {
  readonly #index;
  readonly #origin;

  constructor(
    bus: Connection,
    private readonly vms: Vms,
  ) {
    this.#index = new Table(bus, TABLE.links, LinkEntry);
    this.#origin = new Table(bus, TABLE.fleet, LinkOrigin).record('links');
  }

  async add(id: string, vm: string): Promise<void> {
    await this.#index.put(id, { format: 1, vm }, 0);
  }

  async remove(links: { id: string }[] = []): Promise<void> {
    for (const { id } of links) {
      const entry = await this.#index.get(id);
      if (entry) await this.#index.remove(entry.revision);
    }
  }

  /** A link that has expired is found, until its VM gets another. */
  async find(id: string): Promise<{ vm: string; link: StoredLink } | undefined> {
    const name = (await this.#index.get(id))?.value.vm;
    if (name === undefined) return undefined;
    const vm = await this.vms.find(name);
    const link = vm?.state === 'deleted' ? undefined : vm?.links?.find((each) => each.id === id);
    return link && { vm: name, link };
  }

  async readOrigin(): Promise<string | undefined> {
    return (await this.#origin.get())?.value.origin;
  }

  /** If two gateways write at the same moment, either one's origin stays. */
  async writeOrigin(origin: string): Promise<void> {
    const before = await this.#origin.get();
    if (before?.value.origin !== origin) await this.#origin.put({ format: 1, origin }, before?.revision ?? 0);
  }
}
