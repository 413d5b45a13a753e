// A snapshot's memory and disk are each a few layers over its template's. A layer is a file, and a list that says which
// of the file's bytes belong where.
import { randomBytes } from 'node:crypto';
import { append, byWindow, type Extent, subtract } from './extents.js';

/** A range to copy: where it is in the source, where it goes, and its length. Lists are sorted by where it goes. */
export type Move = [from: number, to: number, length: number];

/** Only the listed ranges of the file mean anything. The layers of one memory or disk do not overlap. */
export interface Layer {
  file: string;
  moves: Move[];
}

/** A snapshot's folder also has links to the layers of earlier captures, so each layer needs a name of its own. */
export function newLayerName(part: 'memory' | 'disk'): string {
  return `${part}-${randomBytes(6).toString('hex')}`;
}

/** The moves that keep each extent at its own offset, or shift it. */
export function toMoves(extents: Extent[], fromShift = 0): Move[] {
  return extents.map(([offset, length]) => [offset + fromShift, offset, length]);
}

/** The moves from a source that has the extents end to end, starting at `from`. */
export function packedMoves(extents: Extent[], from = 0): Move[] {
  return extents.map(([offset, length]) => [(from += length) - length, offset, length]);
}

/** The ranges that the moves fill. */
export function targetsOf(moves: Move[]): Extent[] {
  const extents: Extent[] = [];
  for (const [, to, length] of moves) append(extents, to, length);
  return extents;
}

/** The ranges that the moves read, in the order of the moves. */
export function sourcesOf(moves: Move[]): Extent[] {
  const extents: Extent[] = [];
  for (const [from, , length] of moves) {
    const last = extents.at(-1);
    if (last && last[0] + last[1] === from) last[1] += length;
    else extents.push([from, length]);
  }
  return extents;
}

/** Sorts the moves of several lists, and joins those that continue each other. */
export function joinMoves(...lists: Move[][]): Move[] {
  const joined: Move[] = [];
  for (const [from, to, length] of lists.flat().sort((a, b) => a[1] - b[1])) {
    const last = joined.at(-1);
    if (last && last[0] + last[2] === from && last[1] + last[2] === to) last[2] += length;
    else joined.push([from, to, length]);
  }
  return joined;
}

/** Cuts each move at every multiple of `windowBytes` in its target. */
export function splitMoves(moves: Move[], windowBytes: number): Move[] {
  return moves.flatMap(([from, to, length]) =>
    byWindow([[to, length]], windowBytes)
      .flat()
      .map(([offset, bytes]): Move => [from + offset - to, offset, bytes]),
  );
}

/** The parts of the moves that fill `extents`. */
export function within(moves: Move[], extents: Extent[]): Move[] {
  const found: Move[] = [];
  for (const [start, length] of extents) {
    const end = start + length;
    for (let index = firstEndingAfter(moves, start), move; (move = moves[index]) && move[1] < end; index++) {
      const [from, to, bytes] = move;
      const first = Math.max(to, start);
      found.push([from + first - to, first, Math.min(to + bytes, end) - first]);
    }
  }
  return found;
}

/** The parts of the moves that fill anything but `extents`. */
export function without(moves: Move[], extents: Extent[]): Move[] {
  return extents.length === 0 ? moves : within(moves, subtract(targetsOf(moves), extents));
}

/** The parts of the layers that fill `extents`. A layer with no such part is left out. */
export function layersWithin(layers: Layer[], extents: Extent[]): Layer[] {
  return layers
    .map(({ file, moves }) => ({ file, moves: within(moves, extents) }))
    .filter(({ moves }) => moves.length > 0);
}

/** The ranges that the layers fill together. */
export function coveredBy(layers: Layer[]): Extent[] {
  return targetsOf(joinMoves(...layers.map(({ moves }) => moves)));
}

function firstEndingAfter(moves: Move[], offset: number): number {
  let [low, high] = [0, moves.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    const [, to = 0, length = 0] = moves[middle] ?? [];
    if (to + length <= offset) low = middle + 1;
    else high = middle;
  }
  return low;
}
