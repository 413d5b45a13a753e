// Decides which chunks of the previous snapshot a new one names again, and which it writes anew in its own layer.
// Rewriting bounds the outdated bytes that a snapshot keeps, and the number of its layers. Over many captures it costs
// a small multiple of what they changed.
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { MIB } from '../../../schemas/limits.js';
import { type Extent, totalBytes, union } from '../extents/extents.js';
import { freeBytesIn } from '../extents/files.js';
import { targetsOf, toMoves, within } from '../extents/layers.js';
import { currentExtents } from '../format/manifest.js';
import type { LayeredPart } from './layout.js';
import { byFile, type LocalChunk, localChunks, type LocalSnapshot } from './local.js';

/** A chunk is rewritten once less than this share of it is current, and a layer's file likewise. */
const MIN_CHUNK_SHARE = 1 / 2;
const MIN_FILE_SHARE = 1 / 4;
/** This many layers of similar size are merged. Sizes are similar if they are within the same power of this number. */
const LAYERS_PER_MERGE = 4;
/** All layers below this size count as similar. */
const SMALL_LAYER_BYTES = MIB;
/** A snapshot is right without any rewriting, so that waits until the disk has room to spare for other captures and guests. */
const SPACE_PER_BYTE = 2;
const RESERVE_BYTES = 256 * MIB;

/** `changed` has the ranges that the new snapshot takes from elsewhere. Chunks with nothing else are in neither list. */
export async function inherit(
  previous: LocalSnapshot,
  name: LayeredPart,
  changed: Extent[],
): Promise<{ kept: LocalChunk[]; rewritten: LocalChunk[] }> {
  const changedMoves = toMoves(changed);
  const remaining = localChunks(previous, name)
    .map(({ chunk, entry }) => {
      const hit = targetsOf(within(changedMoves, chunk.extents));
      return {
        entry,
        chunk: hit.length > 0 ? { ...chunk, outdated: union(chunk.outdated ?? [], hit) } : chunk,
      };
    })
    .filter((each) => currentBytes(each) > 0);
  const isMostlyCurrent = (each: LocalChunk): boolean =>
    currentBytes(each) >= MIN_CHUNK_SHARE * totalBytes(each.chunk.extents);
  const keptFiles = await filesToKeep(previous.folder, remaining.filter(isMostlyCurrent));
  const isKept = (each: LocalChunk): boolean => keptFiles.has(each.entry.file) && isMostlyCurrent(each);
  const rewritten = remaining.filter((each) => !isKept(each));
  const bytes = rewritten.reduce((sum, each) => sum + currentBytes(each), 0);
  if (bytes > 0 && (await freeBytesIn(previous.folder)) < SPACE_PER_BYTE * bytes + RESERVE_BYTES)
    return { kept: remaining, rewritten: [] };
  return { kept: remaining.filter(isKept), rewritten };
}

async function filesToKeep(folder: string, chunks: LocalChunk[]): Promise<Set<string>> {
  const bySize = new Map<number, string[]>();
  const files = [...byFile(chunks)].map(async ([file, own]) => {
    const bytes = own.reduce((sum, each) => sum + currentBytes(each), 0);
    // `stat` counts blocks of 512 bytes on every file system.
    if (bytes < MIN_FILE_SHARE * 512 * (await stat(join(folder, file))).blocks) return;
    const size = Math.floor(Math.max(-1, Math.log2(bytes / SMALL_LAYER_BYTES) / Math.log2(LAYERS_PER_MERGE)));
    bySize.set(size, [...(bySize.get(size) ?? []), file]);
  });
  await Promise.all(files);
  return new Set([...bySize.values()].filter(({ length }) => length < LAYERS_PER_MERGE).flat());
}

function currentBytes({ chunk }: LocalChunk): number {
  return totalBytes(currentExtents(chunk));
}
