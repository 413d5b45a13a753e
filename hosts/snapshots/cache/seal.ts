// Turns the files of a capture into a snapshot: cuts them into chunks, hashes and syncs them, and writes the manifest.
import { link, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { MIB } from '../../../schemas/limits.js';
import { copy, hash } from '../extents/bulk.js';
import type { Changes } from '../extents/change-writer.js';
import { allOrFirstError } from '../extents/concurrency.js';
import { batches, byWindow, type Extent, totalBytes, union } from '../extents/extents.js';
import { remove } from '../extents/files.js';
import { joinMoves, type Move, packedMoves, sourcesOf, targetsOf, within } from '../extents/layers.js';
import { type Manifest, type Part, type PartName, sha256 } from '../format/manifest.js';
import { inherit } from './inherit.js';
import { entryOf, type LayeredPart, type Layout, movesOf } from './layout.js';
import {
  byFile,
  type LocalChunk,
  type LocalSnapshot,
  stampAndSync,
  verifyChunks,
  writeDescription,
} from './local.js';

/** Chunks are cut at fixed offsets, so that a range that did not change gives the same chunk again. */
const CHUNK_WINDOW_BYTES = 2 * MIB;
/** A window with less data than this shares a chunk with other such windows. */
const SPARSE_BYTES = CHUNK_WINDOW_BYTES / 4;

export type SnapshotMetadata = Pick<Manifest, 'base' | 'platform' | 'shape' | 'guest'>;

/** For each part: the ranges of its file to include, or its ready-made entry from another manifest. */
export type PartContents = Partial<Record<PartName, Extent[] | 'whole' | Part>>;

/** Seals a snapshot that has one file in `folder` for each part, as a template does. */
export async function sealFiles(
  folder: string,
  metadata: SnapshotMetadata,
  contents: PartContents,
): Promise<LocalSnapshot> {
  const parts = await allOrFirstError(
    Object.entries(contents).map(async ([name, extents]) => {
      const isReadyMade = typeof extents === 'object' && 'chunks' in extents;
      return [name, isReadyMade ? extents : await sealFile(folder, name, extents)] as const;
    }),
  );
  return describe(folder, metadata, Object.fromEntries(parts) as Manifest['parts'], undefined);
}

/**
 * Seals the changes since `previous`, or without that since the template. The file `devices` must be in `folder`. What
 * has not changed is linked, and is neither read nor hashed. Without `memory`, the snapshot has only a disk.
 */
export async function sealChanges(
  folder: string,
  metadata: SnapshotMetadata,
  previous: LocalSnapshot | undefined,
  changes: { memory?: Changes; disk: Changes },
): Promise<LocalSnapshot> {
  const [devices, memory, disk] = await allOrFirstError([
    sealFile(folder, 'devices', 'whole'),
    changes.memory ? sealLayers(folder, 'memory', previous, changes.memory) : [],
    sealLayers(folder, 'disk', previous, changes.disk),
  ]);
  const partOf = (mib: number, chunks: LocalChunk[]): Part => ({
    bytes: mib * MIB,
    chunks: chunks.map(({ chunk }) => chunk),
  });
  const { memoryMib, diskMib } = metadata.shape;
  const parts = { devices, memory: partOf(memoryMib, memory), disk: partOf(diskMib, disk) };
  const entries = { memory: memory.map(({ entry }) => entry), disk: disk.map(({ entry }) => entry) };
  return describe(folder, metadata, parts, { format: 1, ...entries });
}

async function describe(
  folder: string,
  metadata: SnapshotMetadata,
  parts: Manifest['parts'],
  layout: Layout | undefined,
): Promise<LocalSnapshot> {
  const createdAt = new Date().toISOString();
  const manifest: Manifest = { format: layout ? 2 : 1, createdAt, ...metadata, compression: 'brotli', parts };
  const bytes = Buffer.from(JSON.stringify(manifest));
  await writeDescription(folder, bytes, layout);
  return { digest: sha256(bytes), manifest, layout, folder };
}

async function sealFile(folder: string, name: string, extents: Extent[] | 'whole'): Promise<Part> {
  const file = join(folder, name);
  const { size } = await stat(file);
  const windows = byWindow(extents === 'whole' ? [[0, size]] : extents, CHUNK_WINDOW_BYTES);
  const groups = name === 'memory' ? joinSparse(windows) : windows;
  const [digests] = await allOrFirstError([hash(file, groups), stampAndSync(file)]);
  const chunks = groups.map((group, index) => ({ digest: digests[index] ?? '', extents: group }));
  return { bytes: size, chunks };
}

/** Returns the part's chunks: those that it keeps of `previous`, and then those of its new layer. */
async function sealLayers(
  folder: string,
  name: LayeredPart,
  previous: LocalSnapshot | undefined,
  changes: Changes,
): Promise<LocalChunk[]> {
  if (!previous || previous.manifest.base === null) return sealLayer(changes.file, changes.moves);
  const changed = union(targetsOf(changes.moves), changes.reverted);
  const { kept, rewritten } = await inherit(previous, name, changed);
  // Bytes get a new digest here, which would hide any damage to them.
  await verifyChunks(previous, name, rewritten);
  const moves = [changes.moves];
  let end = changes.moves.reduce((last, [from, , length]) => Math.max(last, from + length), 0);
  for (const [file, chunks] of byFile(rewritten)) {
    const old = joinMoves(chunks.flatMap(({ chunk, entry }) => movesOf(chunk, entry)));
    const placed =
      name === 'memory'
        ? packedMoves(
            old.map(([, to, length]) => [to, length]),
            end,
          )
        : old;
    const copies = old.map(([from, to, length], index): Move => [from, placed[index]?.[0] ?? to, length]);
    await copy(join(previous.folder, file), changes.file, copies);
    end += totalBytes(targetsOf(old));
    moves.push(placed);
  }
  const links = [...byFile(kept).keys()].map((file) => link(join(previous.folder, file), join(folder, file)));
  const [added] = await allOrFirstError([
    sealLayer(changes.file, joinMoves(...moves)),
    allOrFirstError(links),
  ]);
  return [...kept, ...added];
}

async function sealLayer(file: string, moves: Move[]): Promise<LocalChunk[]> {
  if (moves.length === 0) return remove(file).then(() => []);
  const groups = joinSparse(byWindow(targetsOf(moves), CHUNK_WINDOW_BYTES));
  const placed = groups.map((extents) => within(moves, extents));
  const [digests] = await allOrFirstError([hash(file, placed.map(sourcesOf)), stampAndSync(file)]);
  return groups.map((extents, index) => ({
    chunk: { digest: digests[index] ?? '', extents },
    entry: entryOf(basename(file), placed[index] ?? []),
  }));
}

/** Merges windows with few pages, as separate chunks would only cost writes. */
function joinSparse(windows: Extent[][]): Extent[][] {
  const isSparse = (window: Extent[]): boolean => totalBytes(window) < SPARSE_BYTES;
  const joined = batches(windows.filter(isSparse), totalBytes, CHUNK_WINDOW_BYTES - SPARSE_BYTES);
  return [...windows.filter((window) => !isSparse(window)), ...[...joined].map((batch) => batch.flat())];
}
