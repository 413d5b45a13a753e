// A snapshot on a host's own disk: a folder with the manifest, and one sparse, uncompressed file for each part.
import { readdir, readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { hash } from '../extents/bulk.js';
import { batches, byWindow, type Extent, type Layer, totalBytes } from '../extents/extents.js';
import { sync } from '../extents/files.js';
import type { Part, PartName } from '../format/manifest.js';
import { DamageError, decodeManifest, extentsOf, Manifest, partsOf, sha256 } from '../format/manifest.js';

/** Chunks are cut at fixed offsets, so that a range that did not change gives the same chunk again. */
const CHUNK_WINDOW_BYTES = 2 * MIB;
/** A window of memory with less data than this shares a chunk with other such windows. */
const SPARSE_BYTES = CHUNK_WINDOW_BYTES / 4;
export const MANIFEST_FILE = 'manifest.json';

export interface LocalSnapshot {
  digest: string;
  manifest: Manifest;
  folder: string;
}

export type SnapshotMetadata = Pick<Manifest, 'base' | 'platform' | 'shape' | 'guest'>;

/** For each part: the ranges of its file to include, or its ready-made entry from another manifest. */
export type PartContents = Partial<Record<PartName, Extent[] | 'whole' | Part>>;

export function layerOf({ folder, manifest }: LocalSnapshot, name: 'memory' | 'disk'): Layer {
  return { file: join(folder, name), extents: extentsOf(manifest.parts[name]) };
}

/** Hashes and syncs the files in `folder`, each named for its part, and then writes the snapshot's manifest. */
export async function finalizeSnapshot(
  folder: string,
  metadata: SnapshotMetadata,
  contents: PartContents,
): Promise<LocalSnapshot> {
  const parts = await Promise.all(
    Object.entries(contents).map(
      async ([name, extents]) => [name, await describePart(folder, name, extents)] as const,
    ),
  );
  const manifest = Manifest.parse({
    format: 1,
    createdAt: new Date().toISOString(),
    ...metadata,
    compression: 'brotli',
    parts: Object.fromEntries(parts),
  });
  const bytes = Buffer.from(JSON.stringify(manifest));
  await writeManifest(folder, bytes);
  return { digest: sha256(bytes), manifest, folder };
}

export async function writeManifest(folder: string, bytes: Uint8Array): Promise<void> {
  await writeFile(join(folder, MANIFEST_FILE), bytes, { mode: 0o600, flush: true });
  await sync(folder);
}

export async function readLocal(folder: string, digest: string): Promise<LocalSnapshot> {
  const bytes = await damagedIfMissing(digest, 'manifest', () => readFile(join(folder, MANIFEST_FILE)));
  return { digest, folder, manifest: decodeManifest(digest, bytes) };
}

/** True if no file has been written since the manifest, which is always written last. */
export async function isUnmodified({ folder, manifest }: LocalSnapshot): Promise<boolean> {
  const manifestNs = (await stat(join(folder, MANIFEST_FILE), { bigint: true })).mtimeNs;
  for (const [name, { bytes }] of partsOf(manifest)) {
    const file = await stat(join(folder, name), { bigint: true }).catch(() => undefined);
    if (file?.size !== BigInt(bytes) || file.mtimeNs > manifestNs) return false;
  }
  return true;
}

export async function hasAllFiles({ folder, manifest }: LocalSnapshot): Promise<boolean> {
  const names = await readdir(folder).catch((): string[] => []);
  return [MANIFEST_FILE, ...Object.keys(manifest.parts)].every((name) => names.includes(name));
}

/** Checks every byte against the manifest, or every byte of one part. */
export async function verify({ digest, folder, manifest }: LocalSnapshot, only?: PartName): Promise<void> {
  for (const [name, { bytes, chunks }] of partsOf(manifest, only)) {
    await damagedIfMissing(digest, name, async () => {
      const file = join(folder, name);
      if ((await stat(file)).size !== bytes)
        throw new DamageError(digest, `its ${name} file on the host has the wrong size`);
      const groups = chunks.map((chunk) => chunk.extents);
      const found = await hash(file, groups);
      if (chunks.some((chunk, index) => chunk.digest !== found[index]))
        throw new DamageError(digest, `its ${name} file on the host fails its checksum`);
    });
  }
}

async function describePart(folder: string, name: string, extents: Extent[] | 'whole' | Part): Promise<Part> {
  if (typeof extents === 'object' && 'chunks' in extents) return extents;
  const file = join(folder, name);
  const { size } = await stat(file);
  const windows = byWindow(extents === 'whole' ? [[0, size]] : extents, CHUNK_WINDOW_BYTES);
  const groups = name === 'memory' ? joinSparse(windows) : windows;
  const [digests] = await Promise.all([hash(file, groups), sync(file)]);
  return {
    bytes: size,
    chunks: groups.map((group, index) => ({ digest: digests[index] ?? '', extents: group })),
  };
}

/** Merges windows with few pages. They change whenever the VM runs, so separate chunks would only cost writes. */
function joinSparse(windows: Extent[][]): Extent[][] {
  const isSparse = (window: Extent[]): boolean => totalBytes(window) < SPARSE_BYTES;
  const joined = batches(windows.filter(isSparse), totalBytes, CHUNK_WINDOW_BYTES - SPARSE_BYTES);
  return [...windows.filter((window) => !isSparse(window)), ...[...joined].map((batch) => batch.flat())];
}

function damagedIfMissing<T>(digest: string, name: string, read: () => Promise<T>): Promise<T> {
  return read().catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'EOF', 'EIO')) throw error;
    throw new DamageError(digest, `its ${name} file on the host is missing or unreadable`);
  });
}
