// Copying and hashing, off the event loop. Work is cut into batches, so that a large VM holds up a small one
// for no longer than one batch takes.
import { stat } from 'node:fs/promises';
import { Tinypool } from 'tinypool';
import { MIB } from '../../../schemas/limits.js';
import { batches, byWindow, type Extent, totalBytes, union } from './extents.js';
import { createSparse } from './files.js';
import type { Move, Outcome, Tasks } from './thread.js';

const THREADS = 2;
const BATCH_BYTES = 16 * MIB;
const MOVE_BYTES = MIB;

/** As `unlessIn`: leave out pages of zeros. */
export const ZEROS = '/dev/zero';

let pool: Tinypool | undefined;

/** The threads keep the process alive until this is called. They start again when they are needed. */
export async function stopBulkThreads(): Promise<void> {
  const stopping = pool;
  pool = undefined;
  await stopping?.destroy();
}

export async function runTask<Task extends keyof Tasks>(
  task: Task,
  input: Parameters<Tasks[Task]>[0],
): Promise<ReturnType<Tasks[Task]>> {
  pool ??= new Tinypool({
    filename: new URL('./thread.js', import.meta.url).href,
    execArgv: [],
    minThreads: THREADS,
    maxThreads: THREADS,
  });
  const outcome = (await pool.run({ task, input })) as Outcome<ReturnType<Tasks[Task]>>;
  if ('value' in outcome) return outcome.value;
  throw Object.assign(new Error(outcome.message), { code: outcome.code });
}

/** Returns the ranges of `to` that it wrote. */
export async function copy(from: string, to: string, moves: Move[], unlessIn?: string): Promise<Extent[]> {
  const written: Extent[][] = [];
  for (const batch of batches(moves, (move) => move[2], BATCH_BYTES)) {
    written.push(await runTask('copy', { from, to, moves: batch, unlessIn }));
  }
  return union(written.flat());
}

/** Copies `extents` to the same places in `to`. With reflinks it takes almost no time or space. */
export async function share(from: string, to: string, extents: Extent[]): Promise<void> {
  for (const moves of batches(shifted(extents), (move) => move[2], BATCH_BYTES))
    await runTask('share', { from, to, moves });
}

/** A copy that has the same holes. */
export async function cloneFile(from: string, to: string): Promise<void> {
  await createSparse(to, (await stat(from)).size);
  await share(from, to, await dataOf(from));
}

/** Where a file is not a hole. Some file systems name more than was written, and some leave out zeros. */
export function dataOf(file: string): Promise<Extent[]> {
  return runTask('data', { file });
}

/** The pages within `extents` in which `file` differs from `base`. */
export async function differing(file: string, base: string, extents: Extent[]): Promise<Extent[]> {
  const found: Extent[][] = [];
  for (const batch of batches(byWindow(extents, MOVE_BYTES).flat(), ([, length]) => length, BATCH_BYTES))
    found.push(await runTask('differing', { file, base, extents: batch }));
  return union(found.flat());
}

/** Moves for `copy` that take each extent from `fromShift` further on, and put it `toShift` further on. */
export function shifted(extents: Extent[], fromShift = 0, toShift = 0): Move[] {
  return byWindow(extents, MOVE_BYTES)
    .flat()
    .map(([offset, length]) => [offset + fromShift, offset + toShift, length]);
}

export async function hash(file: string, groups: Extent[][]): Promise<string[]> {
  const hashes: string[] = [];
  for (const batch of batches(groups, totalBytes, BATCH_BYTES))
    hashes.push(...(await runTask('hash', { file, groups: batch })));
  return hashes;
}
