// Reads and writes a snapshot's objects in a store. Chunks go first, so a manifest in a store is always complete.
import pLimit, { type LimitFunction } from 'p-limit';
import { TorporError } from '../../../schemas/errors.js';
import { forEachConcurrently } from '../extents/concurrency.js';
import { type Place, unpack } from '../format/chunks.js';
import { type Chunk, chunksOf, DamageError, decodeManifest, type Manifest } from '../format/manifest.js';
import { chunkKey, getAnywhere, manifestKey, startStopwatch, type Store, TRUST_MS } from './store.js';

const MAX_PASSES = 4;

/** Each direction has its own concurrency limit, so that stuck uploads cannot delay a VM's restore. */
const limiters = { up: new WeakMap<Store, LimitFunction>(), down: new WeakMap<Store, LimitFunction>() };

interface StoredManifest {
  digest: string;
  manifest: Manifest;
  bytes: Uint8Array;
}

/** Copies a snapshot without unpacking it. The caller must have verified it. */
export async function copyStored(digest: string, from: Store, to: Store): Promise<void> {
  const stored = await fetchManifest(digest, from);
  const chunks = chunksOf(stored.manifest).map((chunk) => ({ chunk }));
  await writeSnapshot(to, stored, chunks, async ({ chunk }) => {
    const key = chunkKey(chunk.digest);
    const packed = await getAnywhere(from, key);
    if (!packed) throw new DamageError(digest, `${key} is missing from the store`);
    const present = await to.get(key);
    if (!present || Buffer.compare(present, packed) !== 0) await to.put(key, packed);
  });
}

export async function fetchManifest(digest: string, store: Store): Promise<StoredManifest> {
  const bytes = await getAnywhere(store, manifestKey(digest));
  if (!bytes) throw new DamageError(digest, `${manifestKey(digest)} is missing from the store`);
  return { digest, manifest: decodeManifest(digest, bytes), bytes };
}

/** Checks a stored chunk, and writes it to `place` if that is given. Returns what is wrong with it, if anything. */
export async function fetchChunk(store: Store, chunk: Chunk, place?: Place): Promise<string | undefined> {
  const key = chunkKey(chunk.digest);
  const packed = await getAnywhere(store, key);
  if (!packed) return `${key} is missing from the store`;
  return (await unpack(packed, chunk, place)) ? undefined : `${key} fails its checksum`;
}

/**
 * Sends the chunks, except those whose digests are `known`, and then the manifest. Garbage collection may remove a
 * chunk that was seen more than TRUST_MS ago, so a slow pass is followed by a quick one that sends what is missing.
 */
export async function writeSnapshot<Item extends { chunk: Chunk }>(
  store: Store,
  { digest, bytes }: Omit<StoredManifest, 'manifest'>,
  items: Item[],
  send: (item: Item) => Promise<void>,
  known = new Set<string>(),
): Promise<void> {
  const distinct = [...new Map(items.map((item) => [item.chunk.digest, item])).values()];
  for (let pass = 1; pass <= MAX_PASSES; pass++) {
    const elapsedMs = startStopwatch();
    const due = pass === 1 ? distinct.filter(({ chunk }) => !known.has(chunk.digest)) : distinct;
    await forEachChunk(store, 'up', due, async (item) => {
      if (pass === 1 || !(await store.has(chunkKey(item.chunk.digest)))) await send(item);
    });
    if (elapsedMs() > TRUST_MS) continue;
    await store.put(manifestKey(digest), bytes);
    if (elapsedMs() <= TRUST_MS) return;
  }
  const message = `The chunks of snapshot ${digest} could not be confirmed within ${TRUST_MS / 60_000} minutes. Check the speed of ${store.location}.`;
  throw new TorporError('store_unavailable', message);
}

/** All transfers in one direction share the store's limit, and so are interleaved chunk by chunk. */
export function forEachChunk<Item>(
  store: Store,
  direction: keyof typeof limiters,
  items: Item[],
  work: (item: Item) => Promise<void>,
): Promise<void> {
  const limiter = limiters[direction].get(store) ?? pLimit(store.transfersAtOnce);
  limiters[direction].set(store, limiter);
  return forEachConcurrently(store.transfersAtOnce, items, (item) => limiter(work, item));
}
