// The tasks that `bulk.ts` runs on its worker threads. They use blocking calls, which are the fastest there.
import { createHash } from 'node:crypto';
import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';
import { hasCode } from '../../../schemas/errors.js';
import { append, type Extent, PAGE_BYTES, totalBytes } from './extents.js';
import { copyFileRange, lseek, SEEK_DATA, SEEK_HOLE } from './syscalls.js';

/** A range to copy: where it is in the source, where it goes, and its length. */
export type Move = [from: number, to: number, length: number];

const PAGES_PER_READ = 8192;
const EMPTY_PAGEMAP = Buffer.alloc(PAGES_PER_READ * 8);
/** /proc/PID/pagemap has an entry of 8 bytes for each page. These flags are in its top byte. */
const PAGE_FLAG = { present: 0x80, swapped: 0x40, fileBacked: 0x20 };

/** The descriptors that the running task has opened. They are closed when it ends. */
const opened: number[] = [];

const tasks = {
  /** Copies `moves`, except pages that the file `unlessIn` has at the target's offset. Returns the ranges written. */
  copy(from: string, to: string, moves: Move[], unlessIn?: string): Extent[] {
    const read = rangeReader(from);
    const write = pageWriter(open(to, constants.O_WRONLY | constants.O_CREAT), unlessIn);
    return moves.flatMap(([sourceOffset, offset, length]) => write(read(sourceOffset, length), offset));
  },

  /** Like `copy`, but a file system with reflinks shares the blocks instead. */
  cloneExtents(from: string, to: string, moves: Move[]): void {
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

  differingPages(file: string, base: string, extents: Extent[]): Extent[] {
    const read = rangeReader(file);
    const readBase = rangeReader(base);
    return extents.flatMap(([offset, length]) => differences(read(offset, length), offset, readBase));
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
    const fd = open(file);
    return groups.map((extents) => createHash('sha256').update(readExtents(fd, extents)).digest('hex'));
  },

  /** Reads the extents into one buffer, end to end. */
  gather: (file: string, extents: Extent[]): Uint8Array => readExtents(open(file), extents),

  /** The reverse of `gather`. It skips pages as `copy` does, and returns the ranges that it wrote. */
  scatter(file: string, extents: Extent[], data: Uint8Array, unlessIn?: string): Extent[] {
    const write = pageWriter(open(file, constants.O_WRONLY), unlessIn);
    const all = Buffer.from(data.buffer, data.byteOffset, data.length);
    let at = 0;
    return extents.flatMap(([offset, length]) => write(all.subarray(at, (at += length)), offset));
  },

  /** The pages of a private file mapping that the process has written to, as offsets into the mapping. */
  privatePages(pid: number, address: number, bytes: number): Extent[] {
    const { present, swapped, fileBacked } = PAGE_FLAG;
    const readPagemap = rangeReader(`/proc/${pid}/pagemap`);
    const pages: Extent[] = [];
    for (let first = 0; first < bytes / PAGE_BYTES; first += PAGES_PER_READ) {
      const count = Math.min(PAGES_PER_READ, bytes / PAGE_BYTES - first);
      const entries = readPagemap((address / PAGE_BYTES + first) * 8, count * 8);
      if (entries.equals(EMPTY_PAGEMAP)) continue;
      for (let page = 0; page < count; page++) {
        const flags = entries[page * 8 + 7] ?? 0;
        if (flags & swapped || (flags & present && !(flags & fileBacked)))
          append(pages, (first + page) * PAGE_BYTES, PAGE_BYTES);
      }
    }
    return pages;
  },
};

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
    for (const fd of opened.splice(0)) closeSync(fd);
  }
}

function open(file: string, flags: number = constants.O_RDONLY): number {
  const fd = openSync(file, flags, 0o600);
  opened.push(fd);
  return fd;
}

type RangeReader = (offset: number, length: number) => Buffer;

/** The reader reuses one buffer, so each result is valid only until the next call. */
function rangeReader(file: string): RangeReader {
  const fd = open(file);
  let buffer = Buffer.alloc(0);
  return (offset, length) => {
    if (buffer.length < length) buffer = Buffer.allocUnsafe(length);
    return readFully(fd, buffer.subarray(0, length), offset);
  };
}

/** The writer returns the ranges that it wrote. With `base`, it writes only the pages that differ from that file. */
function pageWriter(fd: number, base: string | undefined): (data: Buffer, offset: number) => Extent[] {
  const readBase = base === undefined ? undefined : rangeReader(base);
  return (data, offset) => {
    const runs: Extent[] = readBase ? differences(data, offset, readBase) : [[offset, data.length]];
    for (const [start, bytes] of runs)
      writeFully(fd, data.subarray(start - offset, start - offset + bytes), start);
    return runs;
  };
}

/** The ranges of the base file in which it differs from `data`, which belongs at `offset`. */
function differences(data: Buffer, offset: number, readBase: RangeReader): Extent[] {
  const base = readBase(offset, data.length);
  const runs: Extent[] = [];
  if (data.equals(base)) return runs;
  for (let start = 0; start < data.length; start += PAGE_BYTES) {
    const end = Math.min(start + PAGE_BYTES, data.length);
    if (data.compare(base, start, end, start, end) !== 0) append(runs, offset + start, end - start);
  }
  return runs;
}

function readExtents(fd: number, extents: Extent[]): Buffer {
  const data = Buffer.allocUnsafeSlow(totalBytes(extents));
  let at = 0;
  for (const [offset, length] of extents) readFully(fd, data.subarray(at, (at += length)), offset);
  return data;
}

function readFully(fd: number, buffer: Buffer, position: number): Buffer {
  for (let done = 0; done < buffer.length;) {
    const bytes = readSync(fd, buffer, done, buffer.length - done, position + done);
    if (bytes === 0) throw endsBefore(position + buffer.length);
    done += bytes;
  }
  return buffer;
}

function endsBefore(position: number): Error {
  return Object.assign(new Error(`the file ends before byte ${position}`), { code: 'EOF' });
}

function writeFully(fd: number, data: Uint8Array, position: number): void {
  for (let done = 0; done < data.length;)
    done += writeSync(fd, data, done, data.length - done, position + done);
}
