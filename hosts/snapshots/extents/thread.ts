// The tasks that `bulk.ts` runs on its worker threads. They use blocking calls, which are the fastest there.
import { createHash } from 'node:crypto';
import { constants } from 'node:fs';
import { hasCode } from '../../../schemas/errors.js';
import { append, type Extent, PAGE_BYTES, totalBytes } from './extents.js';
import type { Move } from './layers.js';
import {
  closeAll,
  endsBefore,
  open,
  type RangeReader,
  rangeReader,
  readFully,
  writeFully,
} from './open-files.js';
import { privatePages, trackedPages } from './page-tables.js';
import { saveChanges } from './save-changes.js';
import { unsharedRanges } from './shared-blocks.js';
import { copyFileRange, lseek, SEEK_DATA, SEEK_HOLE } from './syscalls.js';

const tasks = {
  saveChanges,
  privatePages,
  trackedPages,
  unsharedRanges,

  copy(from: string, to: string, moves: Move[]): void {
    const read = rangeReader(from);
    const fd = open(to, constants.O_WRONLY | constants.O_CREAT);
    for (const [sourceOffset, offset, length] of moves) writeFully(fd, read(sourceOffset, length), offset);
  },

  /** Like `copy`, but a file system with reflinks shares the blocks instead. */
  clone(from: string, to: string, moves: Move[]): void {
    try {
      const source = open(from);
      const target = open(to, constants.O_WRONLY);
      for (const [start, offset, length] of moves) {
        for (let done = 0; done < length;) {
          const bytes = copyFileRange(source, [start + done], target, [offset + done], length - done, 0);
          if (bytes === 0) throw endsBefore(start + length);
          done += bytes;
        }
      }
    } catch (error) {
      if (!hasCode(error, 'EXDEV', 'ENOSYS', 'ENOTSUP', 'EINVAL')) throw error;
      tasks.copy(from, to, moves);
    }
  },

  nonZeroPages(file: string, extents: Extent[]): Extent[] {
    const read = rangeReader(file);
    return extents.flatMap((extent) => nonZeroPagesIn(read, extent));
  },

  dataExtents(file: string): Extent[] {
    const fd = open(file);
    const extents: Extent[] = [];
    try {
      for (let end = 0; ;) {
        const start = lseek(fd, end, SEEK_DATA);
        end = lseek(fd, start, SEEK_HOLE);
        append(extents, start, end - start);
      }
    } catch (error) {
      if (hasCode(error, 'ENXIO')) return extents;
      throw error;
    }
  },

  hash(file: string, groups: Extent[][]): string[] {
    const read = rangeReader(file);
    return groups.map((extents) => {
      const hash = createHash('sha256');
      for (const [offset, length] of extents)
        for (let done = 0; done < length; done += HASH_READ_BYTES)
          hash.update(read(offset + done, Math.min(HASH_READ_BYTES, length - done)));
      return hash.digest('hex');
    });
  },

  /** Reads the extents into one buffer, end to end. */
  gather(file: string, extents: Extent[]): Uint8Array {
    const fd = open(file);
    const data = Buffer.allocUnsafeSlow(totalBytes(extents));
    let at = 0;
    for (const [offset, length] of extents) readFully(fd, data.subarray(at, (at += length)), offset);
    return data;
  },

  /** The reverse of `gather`. */
  scatter(file: string, extents: Extent[], data: Uint8Array): void {
    const fd = open(file, constants.O_WRONLY);
    let at = 0;
    for (const [offset, length] of extents) writeFully(fd, data.subarray(at, (at += length)), offset);
  },
};

/** A read of this size stays in the CPU's cache until it has been hashed. */
const HASH_READ_BYTES = 64 * PAGE_BYTES;
const ZERO_PAGE = Buffer.alloc(PAGE_BYTES);

export type Tasks = typeof tasks;
export type TaskResult<T> = { value: T } | { message: string; code: unknown };

/** An error loses its code on the way between threads, so it is sent as data. */
export default function run({ task, args }: { task: keyof Tasks; args: unknown[] }): TaskResult<unknown> {
  try {
    return { value: runAndClose(task, args) };
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    return { message: error.message, code: 'code' in error ? error.code : undefined };
  }
}

function runAndClose(task: keyof Tasks, args: unknown[]): unknown {
  try {
    return (tasks[task] as (...args: unknown[]) => unknown)(...args);
  } finally {
    closeAll();
  }
}

function nonZeroPagesIn(read: RangeReader, [offset, length]: Extent): Extent[] {
  const data = read(offset, length);
  const runs: Extent[] = [];
  for (let start = 0; start < length; start += PAGE_BYTES) {
    const bytes = Math.min(PAGE_BYTES, length - start);
    if (data.compare(ZERO_PAGE, 0, bytes, start, start + bytes) !== 0) append(runs, offset + start, bytes);
  }
  return runs;
}
