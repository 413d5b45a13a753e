// Cuts a list into pages that each fit in one message.
import { LIMITS } from '../../../schemas/limits.js';
import type { PageRequest } from '../../../schemas/requests/status.js';
import type { Table } from './table.js';

/** Leaves room for the fields around the items. */
const PAGE_BYTES = LIMITS.messageBytes - 1024;
/** More records at once would survive V8's young generation, and make the answering worker's heap grow. */
const READS_AT_ONCE = 25;

export class Page<Item> {
  readonly items: Item[] = [];
  #bytes = 0;

  /** False if the item does not fit. An empty page takes any item, so that paging always advances. */
  add(item: Item): boolean {
    const bytes = this.#bytes + Buffer.byteLength(JSON.stringify(item)) + 1;
    if (bytes > PAGE_BYTES && this.items.length > 0) return false;
    this.#bytes = bytes;
    this.items.push(item);
    return true;
  }
}

/** Fills a page from items in the order of their sequences. `next` is the sequence to go on after. */
export async function pageBySequence<T, View>(
  stored: AsyncIterable<T>,
  view: (item: T) => [seq: number, View],
): Promise<{ items: View[]; next: number | null }> {
  const page = new Page<View>();
  let next = 0;
  for await (const each of stored) {
    const [seq, item] = view(each);
    if (!page.add(item)) return { items: page.items, next };
    next = seq;
    if (page.items.length >= LIMITS.pageItems) return { items: page.items, next };
  }
  return { items: page.items, next: null };
}

/** Fills a page from a table. The limit counts deleted records too, so a short or empty page can have a `next`. */
export async function pageByName<T, View>(
  table: Table<T>,
  { after = '', limit = LIMITS.pageItems }: PageRequest,
  view: (record: T) => View | undefined,
): Promise<{ items: View[]; next: string | null }> {
  const found = await table.namesAfter(after, limit + 1);
  const names = found.slice(0, limit);
  const page = new Page<View>();
  let next = after;
  for (let at = 0; at < names.length; at += READS_AT_ONCE) {
    const batch = names
      .slice(at, at + READS_AT_ONCE)
      .map(async (name) => [name, await table.get(name)] as const);
    for (const [name, record] of await Promise.all(batch)) {
      const item = record && view(record.value);
      if (item !== undefined && !page.add(item)) return { items: page.items, next };
      next = name;
    }
  }
  return { items: page.items, next: found.length > limit ? next : null };
}
