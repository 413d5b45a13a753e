// Moves snapshots between a host's disk and a store. Chunks go first, so a manifest in a store is always whole.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit, { type LimitFunction } from 'p-limit';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { totalBytes } from '../extents/extents.js';
import { createSparse, sync } from '../extents/files.js';
import { atOnce } from '../at-once.js';
import { pack, unpack } from '../format/chunks.js';
import { type LocalSnapshot, MANIFEST_FILE, writeManifest } from '../cache/local.js';
import {
  type Chunk,
  chunksOf,
  DamageError,
  decodeManifest,
  type Manifest,
  type Part,
  type PartName,
  partsOf,
} from '../format/manifest.js';
import { chunkKey, getAnywhere, manifestKey, type Store, TRUST_MS } from './store.js';
import { startClock } from './time.js';

/** An idle agent is mostly this small, and is stored for long, so it is worth the slower setting unless someone waits. */
const SMALL_SNAPSHOT_BYTES = 64 * MIB;
const [THOROUGH_QUALITY, FAST_QUALITY] = [5, 1];
const MOST_PASSES = 4;

type ChunkWork = (name: PartName, chunk: Chunk) => Promise<void>;

/** Each direction has its own, so that uploads that are stuck hold up no wake. */
const slots = { up: new WeakMap<Store, LimitFunction>(), down: new WeakMap<Store, LimitFunction>() };

export async function upload(
  { digest, folder, manifest }: LocalSnapshot,
  store: Store,
  { isAwaited = false } = {},
): Promise<void> {
  const size = totalBytes(chunksOf(manifest).flatMap((chunk) => chunk.extents));
  const quality = size <= SMALL_SNAPSHOT_BYTES && !isAwaited ? THOROUGH_QUALITY : FAST_QUALITY;
  const bytes = await readFile(join(folder, MANIFEST_FILE));
  await commit(store, { digest, manifest, bytes }, async (name, chunk) => {
    if (await isStored(store, chunk)) return;
    const packed = await pack(join(folder, name), chunk, quality);
    if (!packed) throw new DamageError(digest, `its ${name} file on the host fails its checksum`);
    await store.put(chunkKey(chunk.digest), packed);
  });
}

interface DownloadOptions {
  only?: PartName;
  /** Puts some parts into the folder in another way, and gives their names. */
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

/** Copies a snapshot without unpacking it. The caller must have checked it. */
export async function copyStored(digest: string, from: Store, to: Store): Promise<void> {
  await commit(to, { digest, ...(await fetchManifest(digest, from)) }, async (_name, chunk) => {
    const key = chunkKey(chunk.digest);
    const packed = await getAnywhere(from, key);
    if (!packed) throw new DamageError(digest, `${key} is missing from the store`);
    const present = await to.get(key);
    if (!present || Buffer.compare(present, packed) !== 0) await to.put(key, packed);
  });
}

export async function fetchManifest(
  digest: string,
  store: Store,
): Promise<{ manifest: Manifest; bytes: Uint8Array }> {
  const bytes = await getAnywhere(store, manifestKey(digest));
  if (!bytes) throw new DamageError(digest, `${manifestKey(digest)} is missing from the store`);
  return { manifest: decodeManifest(digest, bytes), bytes };
}

/** Checks a stored chunk, and writes it into `file` if that is given. Returns what is wrong with it, if anything. */
export async function fetchChunk(store: Store, chunk: Chunk, file?: string): Promise<string | undefined> {
  const key = chunkKey(chunk.digest);
  const packed = await getAnywhere(store, key);
  if (!packed) return `${key} is missing from the store`;
  return (await unpack(packed, chunk, file)) ? undefined : `${key} fails its checksum`;
}

/** A collection may take a chunk that was seen too long ago, so a slow pass is followed by a quick one. */
async function commit(
  store: Store,
  { digest, manifest, bytes }: { digest: string; manifest: Manifest; bytes: Uint8Array },
  send: ChunkWork,
): Promise<void> {
  for (let pass = 1; pass <= MOST_PASSES; pass++) {
    const elapsedMs = startClock();
    await forEachChunk(store, 'up', partsOf(manifest), async (name, chunk) => {
      if (pass === 1 || !(await store.has(chunkKey(chunk.digest)))) await send(name, chunk);
    });
    if (elapsedMs() > TRUST_MS) continue;
    await store.put(manifestKey(digest), bytes);
    if (elapsedMs() <= TRUST_MS) return;
  }
  throw new TorporError(
    'store_unavailable',
    `The chunks of snapshot ${digest} could not be confirmed within ${TRUST_MS / 60_000} minutes. Check the speed of ${store.location}.`,
  );
}

/**
 * A chunk is read back before it is reused, so that old damage cannot spread to a new snapshot. One that is set
 * aside does not count, as it may go at any time.
 */
async function isStored(store: Store, chunk: Chunk): Promise<boolean> {
  const packed = await store.get(chunkKey(chunk.digest));
  return packed !== undefined && (await unpack(packed, chunk));
}

/** Transfers take turns chunk by chunk. */
function forEachChunk(
  store: Store,
  direction: keyof typeof slots,
  parts: [PartName, Part][],
  work: ChunkWork,
): Promise<void> {
  const slot = slots[direction].get(store) ?? pLimit(store.transfersAtOnce);
  slots[direction].set(store, slot);
  const chunks = parts.flatMap(([name, part]) => part.chunks.map((chunk) => ({ name, chunk })));
  return atOnce(store.transfersAtOnce, chunks, ({ name, chunk }) => slot(work, name, chunk));
}
