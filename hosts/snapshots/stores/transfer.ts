// Moves snapshots between a host's disk and a store. Chunks go first, so a manifest in a store is always complete.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { totalBytes } from '../extents/extents.js';
import { createSparse, sync } from '../extents/files.js';
import { pack, unpack } from '../format/chunks.js';
import { type LocalSnapshot, MANIFEST_FILE, writeManifest } from '../cache/local.js';
import type { Chunk, Manifest, Part, PartName } from '../format/manifest.js';
import { chunksOf, DamageError, decodeManifest, partsOf } from '../format/manifest.js';
import { forEachConcurrently } from './concurrency.js';
import { chunkKey, getAnywhere, manifestKey, startStopwatch, type Store, TRUST_MS } from './store.js';

/** An idle agent's snapshot is usually below this size and is stored for long, so it is worth compressing harder. */
const SMALL_SNAPSHOT_BYTES = 64 * MIB;
const BROTLI_QUALITY = { thorough: 7, fast: 1 };
const MAX_PASSES = 4;

type ChunkWork = (name: PartName, chunk: Chunk) => Promise<void>;

/** Each direction has its own concurrency limit, so that stuck uploads cannot delay a VM's restore. */
const limiters = { up: new WeakMap<Store, LimitFunction>(), down: new WeakMap<Store, LimitFunction>() };

/** Set `isAwaited` if someone is waiting for the upload. It then always uses the fast compression. */
export async function upload(
  { digest, folder, manifest }: LocalSnapshot,
  store: Store,
  { isAwaited = false } = {},
): Promise<void> {
  const dataBytes = totalBytes(chunksOf(manifest).flatMap((chunk) => chunk.extents));
  const quality =
    dataBytes <= SMALL_SNAPSHOT_BYTES && !isAwaited ? BROTLI_QUALITY.thorough : BROTLI_QUALITY.fast;
  const bytes = await readFile(join(folder, MANIFEST_FILE));
  await writeSnapshot(store, { digest, manifest, bytes }, async (name, chunk) => {
    if (await isStored(store, chunk)) return;
    const packed = await pack(join(folder, name), chunk, quality);
    if (!packed) throw new DamageError(digest, `its ${name} file on the host fails its checksum`);
    await store.put(chunkKey(chunk.digest), packed);
  });
}

interface StoredManifest {
  digest: string;
  manifest: Manifest;
  bytes: Uint8Array;
}

interface DownloadOptions {
  only?: PartName;
  /** Lets the caller supply parts itself, such as by hard links. It returns their names, and they are not downloaded. */
  provide?: (manifest: Manifest) => Promise<PartName[]>;
}

export async function download(
  digest: string,
  store: Store,
  folder: string,
  { only, provide }: DownloadOptions = {},
): Promise<LocalSnapshot> {
  const { manifest, bytes } = await fetchManifest(digest, store);
  const provided = (await provide?.(manifest)) ?? [];
  const parts = partsOf(manifest, only).filter(([name]) => !provided.includes(name));
  for (const [name, part] of parts) await createSparse(join(folder, name), part.bytes);
  await forEachChunk(store, 'down', parts, async (name, chunk) => {
    const fault = await fetchChunk(store, chunk, join(folder, name));
    if (fault !== undefined) throw new DamageError(digest, fault);
  });
  for (const [name] of parts) await sync(join(folder, name));
  await writeManifest(folder, bytes);
  return { digest, manifest, folder };
}

/** Copies a snapshot without unpacking it. The caller must have verified it. */
export async function copyStored(digest: string, from: Store, to: Store): Promise<void> {
  await writeSnapshot(to, await fetchManifest(digest, from), async (_name, chunk) => {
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

/** Checks a stored chunk, and writes it into `file` if that is given. Returns what is wrong with it, if anything. */
export async function fetchChunk(store: Store, chunk: Chunk, file?: string): Promise<string | undefined> {
  const key = chunkKey(chunk.digest);
  const packed = await getAnywhere(store, key);
  if (!packed) return `${key} is missing from the store`;
  return (await unpack(packed, chunk, file)) ? undefined : `${key} fails its checksum`;
}

/**
 * Sends the chunks and then the manifest. Garbage collection may remove a chunk that was seen more than TRUST_MS ago,
 * so a slow pass is followed by a quick one that sends only what is missing.
 */
async function writeSnapshot(store: Store, stored: StoredManifest, send: ChunkWork): Promise<void> {
  const { digest, manifest, bytes } = stored;
  for (let pass = 1; pass <= MAX_PASSES; pass++) {
    const elapsedMs = startStopwatch();
    await forEachChunk(store, 'up', partsOf(manifest), async (name, chunk) => {
      if (pass === 1 || !(await store.has(chunkKey(chunk.digest)))) await send(name, chunk);
    });
    if (elapsedMs() > TRUST_MS) continue;
    await store.put(manifestKey(digest), bytes);
    if (elapsedMs() <= TRUST_MS) return;
  }
  const message = `The chunks of snapshot ${digest} could not be confirmed within ${TRUST_MS / 60_000} minutes. Check the speed of ${store.location}.`;
  throw new TorporError('store_unavailable', message);
}

/**
 * A chunk is read back before it is reused, so that old damage cannot spread to a new snapshot. A chunk in the
 * trash does not count, as it may be deleted at any time.
 */
async function isStored(store: Store, chunk: Chunk): Promise<boolean> {
  const packed = await store.get(chunkKey(chunk.digest));
  return packed !== undefined && (await unpack(packed, chunk));
}

/** All transfers in one direction share the store's limit, and so are interleaved chunk by chunk. */
function forEachChunk(
  store: Store,
  direction: keyof typeof limiters,
  parts: [PartName, Part][],
  work: ChunkWork,
): Promise<void> {
  const limiter = limiters[direction].get(store) ?? pLimit(store.transfersAtOnce);
  limiters[direction].set(store, limiter);
  const chunks = parts.flatMap(([name, part]) => part.chunks.map((chunk) => ({ name, chunk })));
  return forEachConcurrently(store.transfersAtOnce, chunks, ({ name, chunk }) => limiter(work, name, chunk));
}
