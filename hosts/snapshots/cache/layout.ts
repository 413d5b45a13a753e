// Says where in a cached snapshot's folder the bytes of each chunk are. The file is private to a host, and only a
// snapshot of format 2 has it. In format 1 each part has one file, in which each range is at its own offset.
import { z } from 'zod';
import { Extent, totalBytes } from '../extents/extents.js';
import {
  joinMoves,
  type Move,
  newLayerName,
  packedMoves,
  sourcesOf,
  toMoves,
  within,
} from '../extents/layers.js';
import { type Chunk, currentExtents, type Part } from '../format/manifest.js';

export const LAYOUT_FILE = 'layout.json';
/** The parts that a capture makes from the previous snapshot's layers and a new one. */
export const LAYERED_PARTS = ['memory', 'disk'] as const;
export type LayeredPart = (typeof LAYERED_PARTS)[number];

/** Without `ranges`, the chunk's extents are at their own offsets in the file. */
const Entry = z.object({ file: z.string().regex(/^[\w-]+$/), ranges: z.array(Extent).optional() });
export type Entry = z.infer<typeof Entry>;

/** Each list has one entry for each chunk of that part, in the manifest's order. */
export const Layout = z.object({ format: z.literal(1), memory: z.array(Entry), disk: z.array(Entry) });
export type Layout = z.infer<typeof Layout>;

/** The moves from a chunk's file that a restore makes. */
export function movesOf(chunk: Chunk, { ranges }: Entry): Move[] {
  if (!ranges) return toMoves(currentExtents(chunk));
  const fromFile = packedFrom(ranges);
  const moves = within(packedMoves(chunk.extents), currentExtents(chunk));
  return moves.flatMap(([start, to, length]) =>
    within(fromFile, [[start, length]]).map(([from, at, bytes]): Move => [from, to + at - start, bytes]),
  );
}

/** The entry of a chunk whose bytes are in `file`, as `moves` says. */
export function entryOf(file: string, moves: Move[]): Entry {
  return moves.every(([from, to]) => from === to) ? { file } : { file, ranges: sourcesOf(moves) };
}

/** Whether a driver can use the chunk where it is. QEMU reads a disk's layer only at the disk's own offsets. */
export function isUsable(name: LayeredPart, chunk: Chunk, entry: Entry): boolean {
  return name === 'memory' || movesOf(chunk, entry).every(([from, to]) => from === to);
}

/** Returns a function that gives each chunk a place in one new file. A disk's outdated bytes go past the disk's end. */
export function placeInNewFile(name: LayeredPart, { bytes }: Part): (chunk: Chunk) => Entry {
  const file = newLayerName(name);
  let end = name === 'memory' ? 0 : bytes;
  return (chunk) => {
    const packed = name === 'memory' ? chunk.extents : (chunk.outdated ?? []);
    const moves = joinMoves(packedMoves(packed, end), name === 'disk' ? toMoves(currentExtents(chunk)) : []);
    end += totalBytes(packed);
    return entryOf(file, moves);
  };
}

/** The moves that gather the ranges end to end. */
function packedFrom(ranges: Extent[]): Move[] {
  return packedMoves(ranges).map(([at, offset, length]) => [offset, at, length]);
}
