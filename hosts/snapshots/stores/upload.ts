// Stores a snapshot that is on a host's disk.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MIB } from '../../../schemas/limits.js';
import {
  type LocalChunk,
  localChunks,
  type LocalSnapshot,
  MANIFEST_FILE,
  markDamaged,
  placeOf,
} from '../cache/local.js';
import { batches, totalBytes } from '../extents/extents.js';
import { pack, unpack } from '../format/chunks.js';
import { type Chunk, chunksOf, type Manifest, type PartName, partsOf } from '../format/manifest.js';
import { chunkKey, type Store } from './store.js';
import { forEachChunk, writeSnapshot } from './transfer.js';

/** What an idle agent adds is usually below this size and is stored for long, so it is worth compressing harder. */
const SMALL_UPLOAD_BYTES = 64 * MIB;
const BROTLI_QUALITY = { thorough: 7, fast: 1 };
/** How much of what it shares with the previous snapshot an upload reads back, to look for damage in the store. */
const SAMPLE_BYTES = 8 * MIB;

export interface UploadOptions {
  /** Someone is waiting for the upload. It then uses the fast compression, and reads back no sample. */
  isAwaited?: boolean;
  /** A stored snapshot that a record names, which keeps its chunks from being collected. They are not sent again. */
  previous?: Manifest | undefined;
}

export async function upload(
  snapshot: LocalSnapshot,
  store: Store,
  options: UploadOptions = {},
): Promise<void> {
  const { digest, folder, manifest } = snapshot;
  const { isAwaited = false, previous } = options;
  const all = partsOf(manifest).flatMap(([name]) =>
    localChunks(snapshot, name).map((each) => ({ ...each, name })),
  );
  const known = new Set(previous && chunksOf(previous).map((chunk) => chunk.digest));
  const shared = all.filter(({ chunk }) => known.has(chunk.digest));
  if (!isAwaited && !(await isSampleSound(store, shared))) known.clear();

  const addedBytes = totalBytes(all.flatMap(({ chunk }) => (known.has(chunk.digest) ? [] : chunk.extents)));
  const quality =
    addedBytes <= SMALL_UPLOAD_BYTES && !isAwaited ? BROTLI_QUALITY.thorough : BROTLI_QUALITY.fast;
  const send = async (each: LocalChunk & { name: PartName }): Promise<void> => {
    if (await isStored(store, each.chunk)) return;
    const place = placeOf(folder, each);
    const packed = await pack(place, each.chunk, quality);
    if (!packed) throw await markDamaged(digest, each.name, place.file);
    await store.put(chunkKey(each.chunk.digest), packed);
  };
  const bytes = await readFile(join(folder, MANIFEST_FILE));
  await writeSnapshot(store, { digest, bytes }, all, send, known);
}

/** Reads back some of the chunks, chosen at random. For an idle agent that is all of them. */
async function isSampleSound(store: Store, chunks: LocalChunk[]): Promise<boolean> {
  const shuffled = chunks
    .map(({ chunk }) => ({ chunk, order: Math.random() }))
    .sort((a, b) => a.order - b.order);
  const [sample = []] = batches(shuffled, ({ chunk }) => totalBytes(chunk.extents), SAMPLE_BYTES);
  const results: boolean[] = [];
  await forEachChunk(
    store,
    'up',
    sample,
    async ({ chunk }) => void results.push(await isStored(store, chunk)),
  );
  return results.every(Boolean);
}

/** Whether the store has the chunk undamaged. One in the trash does not count, as it may be deleted at any time. */
async function isStored(store: Store, chunk: Chunk): Promise<boolean> {
  const packed = await store.get(chunkKey(chunk.digest));
  return packed !== undefined && (await unpack(packed, chunk));
}
