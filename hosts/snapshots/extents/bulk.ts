// Copies, compares and hashes large files on worker threads. Work is cut into batches, so that a large VM delays a
// small one by at most one batch.
import { stat } from 'node:fs/promises';
import { Tinypool } from 'tinypool';
import { MIB } from '../../../schemas/limits.js';
import { forEachConcurrently } from './concurrency.js';
import { batches, byWindow, type Extent, totalBytes, union } from './extents.js';
import { createSparse } from './files.js';
import { type Layer, type Move, splitMoves, toMoves } from './layers.js';
import type { TaskResult, Tasks } from './thread.js';

export const THREADS = 2;
const BATCH_BYTES = 16 * MIB;
const MOVE_BYTES = MIB;
const HASH_BATCH_BYTES = 2 * MIB;

export const ZEROS = '/dev/zero';

/**
 * This file loads a native module, and Node aborts the whole process if a thread is terminated during that load.
 * Pass the file to `pool.run`, not to the pool's constructor. A thread then loads it as part of its first task,
 * which `stopBulkThreads` waits for.
 */
const THREAD_FILE = new URL('./thread.js', import.meta.url).href;

let threads: { pool: Tinypool; running: Set<Promise<unknown>> } | undefined;

/**
 * Stops the threads, which would otherwise keep the process alive. Tasks that were submitted run to their end, and then
 * reject, so that their callers submit no further batch. The threads start again when they are needed.
 */
export async function stopBulkThreads(): Promise<void> {
  if (!threads) return;
  const { pool, running } = threads;
  threads = undefined;
  await Promise.allSettled(running);
  await pool.destroy();
}

export async function runTask<Task extends keyof Tasks>(
  task: Task,
  ...args: Parameters<Tasks[Task]>
): Promise<ReturnType<Tasks[Task]>> {
  const mine = (threads ??= {
    pool: new Tinypool({ execArgv: [], minThreads: THREADS, maxThreads: THREADS }),
    running: new Set(),
  });
  const run = mine.pool.run({ task, args }, { filename: THREAD_FILE });
  mine.running.add(run);
  const result = (await run.finally(() => mine.running.delete(run))) as TaskResult<ReturnType<Tasks[Task]>>;
  const wasStopped = threads !== mine;
  if (wasStopped) throw new Error('The threads that work on files were stopped.');
  if ('value' in result) return result.value;
  throw Object.assign(new Error(result.message), { code: result.code });
}

/** Creates `to` if it is missing. The moves need not be sorted. */
export async function copy(from: string, to: string, moves: Move[]): Promise<void> {
  for (const batch of batches(splitMoves(moves, MOVE_BYTES), (move) => move[2], BATCH_BYTES))
    await runTask('copy', from, to, batch);
}

/** Writes the layers into the existing file `to`. With reflinks it takes almost no time or space. */
export async function applyLayers(layers: Layer[], to: string): Promise<void> {
  for (const { file, moves } of layers)
    for (const batch of batches(splitMoves(moves, BATCH_BYTES), (move) => move[2], BATCH_BYTES))
      await runTask('clone', file, to, batch);
}

/** Copies a file and keeps its holes. */
export async function cloneFile(from: string, to: string): Promise<void> {
  await createSparse(to, (await stat(from)).size);
  await applyLayers([{ file: from, moves: toMoves(await dataExtents(from)) }], to);
}

/** The ranges of a file that are not holes. Some file systems report more than was written, and some omit zeros. */
export function dataExtents(file: string): Promise<Extent[]> {
  return runTask('dataExtents', file);
}

/** The pages of a file that are not all zeros. */
export async function nonZeroPages(file: string): Promise<Extent[]> {
  const ranges = byWindow(await dataExtents(file), MOVE_BYTES).flat();
  const found: Extent[][] = [];
  for (const batch of batches(ranges, ([, length]) => length, BATCH_BYTES))
    found.push(await runTask('nonZeroPages', file, batch));
  return union(found.flat());
}

/** Returns one SHA-256 for each group of extents. */
export async function hash(file: string, groups: Extent[][]): Promise<string[]> {
  const all = [...batches(groups, totalBytes, HASH_BATCH_BYTES)];
  const hashes: string[][] = [];
  await forEachConcurrently(THREADS, all.entries(), async ([index, batch]) => {
    hashes[index] = await runTask('hash', file, batch);
  });
  return hashes.flat();
}
