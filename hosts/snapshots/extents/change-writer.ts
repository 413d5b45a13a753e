// Saves what has changed in a machine's memory or disk since its previous snapshot. A driver supplies the ranges that
// may have changed, and this compares them with that snapshot and with the template.
import { MIB } from '../../../schemas/limits.js';
import { runTask, THREADS } from './bulk.js';
import { forEachConcurrently } from './concurrency.js';
import { batches, type Extent, PAGE_BYTES, subtract, union } from './extents.js';
import { joinMoves, type Layer, layersWithin, type Move, splitMoves, targetsOf, without } from './layers.js';

/** A batch is small enough that both threads share the changes of an ordinary capture. */
const BATCH_BYTES = 2 * MIB;
const MOVE_BYTES = MIB / 4;

/** How a memory or a disk differs from the previous snapshot. If `moves` is empty, the file may not exist. */
export interface Changes extends Layer {
  /** The ranges that are the same as in the template again. */
  reverted: Extent[];
}

interface WriterOptions {
  file: string;
  /** The template's file, or /dev/zero. */
  base: string;
  previous: Layer[];
  /** A packed file has its ranges end to end, which is quicker to write and sync. Otherwise each is at its own offset. */
  isPacked: boolean;
  /** Changes are saved in whole units of this size. */
  unitBytes?: number;
}

export class ChangeWriter {
  #moves: Move[] = [];
  #reverted: Extent[] = [];
  #end = 0;

  constructor(private readonly options: WriterOptions) {}

  get changes(): Changes {
    return { file: this.options.file, moves: this.#moves, reverted: this.#reverted };
  }

  /**
   * Saves those of the ranges that have changed. `source` is a file or a shared buffer. A range may be added again
   * once this has returned, and its later bytes then count.
   */
  async add(source: string | Uint8Array, moves: Move[]): Promise<void> {
    const { file, base, previous, isPacked, unitBytes = PAGE_BYTES } = this.options;
    const own = { file, moves: this.#moves };
    const written: Move[][] = [];
    const reverted: Extent[][] = [];
    const work = batches(splitMoves(moves, MOVE_BYTES), ([, , length]) => length, BATCH_BYTES);
    await forEachConcurrently(THREADS, work, async (batch) => {
      const ranges = targetsOf(batch);
      const before = [
        ...layersWithin(previous, subtract(ranges, this.#reverted)),
        ...layersWithin([own], ranges),
      ];
      const at = isPacked ? this.#end : undefined;
      this.#end += batch.reduce((sum, [, , length]) => sum + length, 0);
      const found = await runTask('saveChanges', { source, moves: batch, base, before, file, at, unitBytes });
      written.push(found.moves);
      reverted.push(found.reverted);
    });
    const saved = joinMoves(written.flat());
    this.revert(union(reverted.flat()));
    this.#moves = joinMoves(without(this.#moves, targetsOf(saved)), saved);
    this.#reverted = subtract(this.#reverted, targetsOf(saved));
  }

  /** Notes ranges that are known to be the same as in the template, without reading them. */
  revert(extents: Extent[]): void {
    this.#moves = without(this.#moves, extents);
    this.#reverted = union(this.#reverted, extents);
  }
}
