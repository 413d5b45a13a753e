// Moves snapshots between a host's disk and a store. Chunks go first, so a manifest in a store is always whole.
import { subtle } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { brotliCompress, brotliDecompress, constants } from 'node:zlib';
import pLimit from 'p-limit';
import { MIB } from '../../schemas/limits.js';
import { runTask } from '../extents/bulk.js';
import { totalBytes } from '../extents/extents.js';
import { createSparse, sync } from '../extents/files.js';
import { type LocalSnapshot, MANIFEST_FILE, writeManifest } from './local.js';
import {
  type Chunk,
  DamageError,
  decodeManifest,
  type Manifest,
  type Part,
  type PartName,
  partsOf,
} from './manifest.js';
import { chunkKey, manifestKey, type Store } from './store.js';

/** Half of Node's own thread pool. The other half stays free for the file calls of a wake. */
const CHUNKS_AT_ONCE = 2;
const slots = pLimit(CHUNKS_AT_ONCE);

/** An idle agent is mostly this small, and is stored for long, so it is worth the slower setting. */
const SMALL_SNAPSHOT_BYTES = 64 * MIB;
const [THOROUGH_QUALITY, FAST_QUALITY] = [5, 1];

export async function upload(snapshot: LocalSnapshot, store: Store): Promise<void> {
  const { digest, folder, manifest } = snapshot;
  const bytes = totalBytes(
    partsOf(manifest).flatMap(([, part]) => part.chunks.flatMap((chunk) => chunk.extents)),
  );
  const quality = bytes <= SMALL_SNAPSHOT_BYTES ? THOROUGH_QUALITY : FAST_QUALITY;
  await forEachChunk(partsOf(manifest), async (name, chunk) => {
    if (await isStored(store, chunk)) return;
    const data = await runTask('gather', { file: join(folder, name), extents: chunk.extents });
    if (!(await matches(data, chunk)))
      throw new DamageError(digest, `its ${name} file on the host fails its checksum`);
    const params = {
      [constants.BROTLI_PARAM_QUALITY]: quality,
      [constants.BROTLI_PARAM_SIZE_HINT]: data.length,
    };
    await store.put(
      chunkKey(chunk.digest),
      await promisify(brotliCompress)(data, { params, chunkSize: MIB }),
    );
  });
  await store.put(manifestKey(digest), await readFile(join(folder, MANIFEST_FILE)));
}

export async function download(
  digest: string,
  store: Store,
  folder: string,
  only?: PartName,
): Promise<LocalSnapshot> {
  const { manifest, bytes } = await fetchManifest(digest, store);
  for (const [name, part] of partsOf(manifest, only)) await createSparse(join(folder, name), part.bytes);
  await forEachChunk(partsOf(manifest, only), async (name, chunk) => {
    const key = chunkKey(chunk.digest);
    const packed = await store.get(key);
    const data = packed && (await unpack(packed, chunk));
    if (!data)
      throw new DamageError(digest, `${key} ${packed ? 'fails its checksum' : 'is missing from the store'}`);
    await runTask('scatter', { file: join(folder, name), extents: chunk.extents, data });
  });
  for (const [name] of partsOf(manifest, only)) await sync(join(folder, name));
  await writeManifest(folder, bytes);
  return { digest, manifest, folder };
}

/** Copies a snapshot without unpacking it. The caller must have checked it. */
export async function copyStored(digest: string, from: Store, to: Store): Promise<void> {
  const { manifest, bytes } = await fetchManifest(digest, from);
  await forEachChunk(partsOf(manifest), async (_name, chunk) => {
    const key = chunkKey(chunk.digest);
    const packed = await from.get(key);
    if (!packed) throw new DamageError(digest, `${key} is missing from the store`);
    const present = (await to.pin(key)) ? await to.get(key) : undefined;
    if (!present || Buffer.compare(present, packed) !== 0) await to.put(key, packed);
  });
  await to.put(manifestKey(digest), bytes);
}

export async function fetchManifest(
  digest: string,
  store: Store,
): Promise<{ manifest: Manifest; bytes: Uint8Array }> {
  const bytes = await store.get(manifestKey(digest));
  if (!bytes)
    throw new DamageError(
      digest,
      `${manifestKey(digest)} is missing from the store (do all hosts use the same one?)`,
    );
  return { manifest: decodeManifest(digest, bytes), bytes };
}

/** A chunk is read back before it is reused, so that old damage cannot spread to a new snapshot. */
async function isStored(store: Store, chunk: Chunk): Promise<boolean> {
  const key = chunkKey(chunk.digest);
  const packed = (await store.pin(key)) ? await store.get(key) : undefined;
  return packed !== undefined && (await unpack(packed, chunk)) !== undefined;
}

async function unpack(packed: Uint8Array, chunk: Chunk): Promise<Uint8Array | undefined> {
  const maxOutputLength = totalBytes(chunk.extents);
  const options = { maxOutputLength, chunkSize: maxOutputLength + 64 };
  const data = await promisify(brotliDecompress)(packed, options).catch(() => undefined);
  return data && (await matches(data, chunk)) ? data : undefined;
}

async function matches(data: Uint8Array, chunk: Chunk): Promise<boolean> {
  return Buffer.from(await subtle.digest('SHA-256', data)).toString('hex') === chunk.digest;
}

/** Transfers take turns chunk by chunk. On a failure, nothing is still at work when this returns. */
async function forEachChunk(
  parts: [PartName, Part][],
  work: (name: PartName, chunk: Chunk) => Promise<void>,
): Promise<void> {
  const queue = parts.flatMap(([name, part]) => part.chunks.map((chunk) => ({ name, chunk })));
  const drain = async (): Promise<void> => {
    try {
      for (let item = queue.pop(); item; item = queue.pop()) await slots(work, item.name, item.chunk);
    } finally {
      queue.length = 0;
    }
  };
  for (const outcome of await Promise.allSettled(Array.from({ length: CHUNKS_AT_ONCE }, drain))) {
    if (outcome.status === 'rejected') throw outcome.reason;
  }
}
