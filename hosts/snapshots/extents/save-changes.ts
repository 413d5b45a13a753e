// The task that does one batch of a `ChangeWriter` on a worker thread.
import { constants } from 'node:fs';
import { append, type Extent } from './extents.js';
import { joinMoves, type Layer, type Move, sourcesOf, within } from './layers.js';
import { open, readFully, writeFully } from './open-files.js';

interface Batch {
  source: string | Uint8Array;
  moves: Move[];
  base: string;
  /** What the ranges had so far, where that differs from `base`. Where two layers overlap, the later one counts. */
  before: Layer[];
  file: string;
  /** Where in `file` the changes go, end to end. Without it, each goes to its own offset. */
  at: number | undefined;
  unitBytes: number;
}

/** The buffers are kept between batches, as the first touch of new memory costs more than the comparison. */
const buffers = { data: Buffer.alloc(0), base: Buffer.alloc(0), before: Buffer.alloc(0) };

function bufferOf(name: keyof typeof buffers, bytes: number): Buffer {
  if (buffers[name].length < bytes) buffers[name] = Buffer.allocUnsafeSlow(2 * bytes);
  return buffers[name].subarray(0, bytes);
}

export function saveChanges(batch: Batch): { moves: Move[]; reverted: Extent[] } {
  const { source, file, at, unitBytes } = batch;
  const sourceFd = typeof source === 'string' ? open(source) : source;
  const baseFd = open(batch.base);
  const layers = batch.before.map((layer) => ({ fd: open(layer.file), moves: layer.moves }));
  const batchBytes = batch.moves.reduce((sum, [, , length]) => sum + length, 0);
  // The changed units collect at the start of this buffer, and each move is read in just behind them.
  const changed = bufferOf('data', batchBytes);
  let changedBytes = 0;
  const saved: Move[] = [];
  const reverted: Extent[] = [];

  for (const [from, to, length] of batch.moves) {
    const data = changed.subarray(changedBytes, changedBytes + length);
    if (typeof sourceFd === 'number') readFully(sourceFd, data, from);
    else data.set(sourceFd.subarray(from, from + length));
    const base = readFully(baseFd, bufferOf('base', length), to);
    const before = bufferOf('before', length);
    base.copy(before);
    for (const { fd, moves } of layers)
      for (const [position, offset, bytes] of within(moves, [[to, length]]))
        readFully(fd, before.subarray(offset - to, offset - to + bytes), position);

    for (let start = 0; start < length; start += unitBytes) {
      const end = Math.min(start + unitBytes, length);
      if (data.compare(before, start, end, start, end) === 0) continue;
      if (data.compare(base, start, end, start, end) === 0) {
        append(reverted, to + start, end - start);
        continue;
      }
      saved.push([at === undefined ? to + start : at + changedBytes, to + start, end - start]);
      changedBytes += data.copy(changed, changedBytes, start, end);
    }
  }

  if (saved.length > 0) {
    const fd = open(file, constants.O_WRONLY | constants.O_CREAT);
    let done = 0;
    for (const [position, length] of sourcesOf(saved))
      writeFully(fd, changed.subarray(done, (done += length)), position);
  }
  return { moves: joinMoves(saved), reverted };
}
