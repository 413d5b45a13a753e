// The server lists a stream's subjects only all at once, which for a large fleet takes too long to do for each page.
// So the sorted list is kept between pages, and brought up to date from what has been written since.
import type { Connection } from '../connection/connection.js';
import { eachMessage } from './messages.js';
import { subjectsUnder } from '../streams/definitions.js';

const KEPT_MS = 30_000;
/** To read more writes than this, one by one, is slower than to list anew. */
const NAMES_PER_WRITE = 100;

interface Index {
  names: string[];
  /** It has every name that was written up to here. */
  seq: number;
}

const indexes = new WeakMap<
  Connection,
  Map<string, { index: Promise<Index | undefined>; expiry: NodeJS.Timeout }>
>();

export async function namesAfter(
  bus: Connection,
  place: { stream: string; prefix: string },
  after: string,
  count: number,
): Promise<string[]> {
  const { prefix } = place;
  const known =
    indexes.get(bus) ?? new Map<string, { index: Promise<Index | undefined>; expiry: NodeJS.Timeout }>();
  indexes.set(bus, known);
  const before = known.get(prefix);
  clearTimeout(before?.expiry);
  // Pages take turns, so that many readers cost the memory of one.
  const index = Promise.resolve(before?.index).then((earlier) => update(bus, place, earlier));
  known.set(prefix, {
    index: index.catch(() => undefined),
    expiry: setTimeout(() => known.delete(prefix), KEPT_MS).unref(),
  });
  const { names } = await index;
  const start = firstAfter(names, after);
  return names.slice(start, start + count);
}

async function update(
  bus: Connection,
  { stream, prefix }: { stream: string; prefix: string },
  index: Index | undefined,
): Promise<Index> {
  const seq = (await bus.call(() => bus.jsm.streams.info(stream))).state.last_seq;
  if (!index || seq < index.seq || (seq - index.seq) * NAMES_PER_WRITE > index.names.length)
    return { names: (await subjectsUnder(bus, stream, prefix)).sort(), seq };
  const { names } = index;
  let reads = 0;
  for await (const { subject } of eachMessage(bus, stream, `${prefix}*`, index.seq + 1)) {
    // Writes that go on faster than they are read.
    if (++reads * NAMES_PER_WRITE > 2 * names.length) return update(bus, { stream, prefix }, undefined);
    const name = subject.slice(prefix.length);
    const at = firstAfter(names, name);
    if (names[at - 1] !== name) names.splice(at, 0, name);
  }
  return { names, seq };
}

function firstAfter(names: string[], name: string): number {
  let [low, high] = [0, names.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((names[middle] ?? '') <= name) low = middle + 1;
    else high = middle;
  }
  return low;
}
