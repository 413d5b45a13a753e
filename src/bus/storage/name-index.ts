import type { Stream } from './stream.js';

/** The list is forgotten when no page has been asked for in this long. */
const KEPT_MS = 30_000;
/** Reading one write takes about as long as listing this many names anew. */
const NAMES_PER_WRITE = 100;

/** Every name that was written up to the sequence `seq`, sorted. */
interface Listing {
  names: string[];
  seq: number;
}

/**
 * A table's names, in pages. The server lists subjects only all at once, which for a large fleet is too slow to do for
 * each page. So the list is kept between pages, and brought up to date from what has been written since.
 */
export class NameIndex {
  #latest: Promise<Listing | undefined> | undefined;
  #expiry: NodeJS.Timeout | undefined;

  constructor(
    private readonly stream: Stream,
    private readonly prefix: string,
  ) {}

  async namesAfter(after: string, count: number): Promise<string[]> {
    clearTimeout(this.#expiry);
    // Updates run one at a time, so that many readers cost the memory of one.
    const listing = Promise.resolve(this.#latest).then((earlier) => this.#update(earlier));
    this.#latest = listing.catch(() => undefined);
    this.#expiry = setTimeout(() => (this.#latest = undefined), KEPT_MS).unref();
    const { names } = await listing;
    const start = firstAfter(names, after);
    return names.slice(start, start + count);
  }

  async #update(earlier: Listing | undefined): Promise<Listing> {
    const { stream, prefix } = this;
    const seq = (await stream.info()).state.last_seq;
    // List anew if the stream has lost its tail, or if reading the new writes would take longer.
    if (!earlier || seq < earlier.seq || (seq - earlier.seq) * NAMES_PER_WRITE > earlier.names.length)
      return { names: (await stream.subjectsUnder(prefix)).sort(), seq };
    const { names } = earlier;
    let reads = 0;
    for await (const { subject } of stream.each(`${prefix}*`, earlier.seq + 1)) {
      // If writes arrive faster than they are read, list anew.
      if (++reads * NAMES_PER_WRITE > 2 * names.length) return this.#update(undefined);
      const name = subject.slice(prefix.length);
      const at = firstAfter(names, name);
      if (names[at - 1] !== name) names.splice(at, 0, name);
    }
    return { names, seq };
  }
}

/** The index of the first of the sorted `names` that is greater than `name`. */
function firstAfter(names: string[], name: string): number {
  let low = 0;
  let high = names.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((names[middle] ?? '') <= name) low = middle + 1;
    else high = middle;
  }
  return low;
}
