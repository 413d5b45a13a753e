// The tasks that `bulk.ts` runs on its worker threads. They use blocking calls, which are the fastest there.
import { createHash } from 'node:crypto';
import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';
import { hasCode } from '../../../schemas/errors.js';
import { append, type Extent, PAGE_BYTES, totalBytes } from './extents.js';
import { copyFileRange, lseek, SEEK_DATA, SEEK_HOLE } from './syscalls.js';

/** A range to copy: where it is in the source, where it goes, and its length. */
export type Move = [from: number, to: number, length: number];

interface CopyInput {
  from: string;
  to: string;
  moves: Move[];
}

interface FileRanges {
  file: string;
  extents: Extent[];
}

interface SkipOption {
  /** A page is not written if this file has the same bytes at the target's offset. */
  unlessIn?: string | undefined;
}

const PAGEMAP_PAGES = 8192;
const UNTOUCHED = Buffer.alloc(PAGEMAP_PAGES * 8);
/** Flags in the top byte of an entry of /proc/PID/pagemap. */
const PAGE_FLAG = { present: 0x80, swapped: 0x40, fileBacked: 0x20 };

const tasks = {
  /** Returns the ranges that it wrote. */
  copy: ({ from, to, moves, unlessIn }: CopyInput & SkipOption): Extent[] =>
    withFiles((open) => {
      const read = rangeReader(open(from));
      const target = open(to, constants.O_WRONLY | constants.O_CREAT);
      const writer = new PageWriter(target, unlessIn === undefined ? undefined : rangeReader(open(unlessIn)));
      for (const [sourceOffset, offset, length] of moves) writer.write(read(sourceOffset, length), offset);
      return writer.written;
    }),

  /** Like `copy`, but a file system with reflinks shares the blocks instead. */
  cloneExtents({ from, to, moves }: CopyInput): null {
    try {
      withFiles((open) => {
        const source = open(from);
        const target = open(to, constants.O_WRONLY);
        for (const [start, offset, length] of moves) {
          for (let done = 0; done < length;) {
            const bytes = copyFileRange(source, [start + done], target, [offset + done], length - done, 0);
            if (bytes === 0) throw endsBefore(start + length);
            done += bytes;
          }
        }
      });
    } catch (error) {
      if (!hasCode(error, 'EXDEV', 'ENOSYS', 'ENOTSUP', 'EINVAL')) throw error;
      tasks.copy({ from, to, moves });
    }
    return null;
  },

  differingPages: ({ file, base, extents }: FileRanges & { base: string }): Extent[] =>
    withFiles((open) => {
      const read = rangeReader(open(file));
      const readBase = rangeReader(open(base));
      return extents.flatMap(([offset, length]) => {
        const runs = differences(read(offset, length), readBase(offset, length));
        return runs.map(([start, bytes]): Extent => [offset + start, bytes]);
      });
    }),

  data: ({ file }: { file: string }): Extent[] =>
    withFiles((open) => {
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
    }),

  hash: ({ file, groups }: { file: string; groups: Extent[][] }): string[] =>
    groups.map((extents) => createHash('sha256').update(tasks.gather({ file, extents })).digest('hex')),

  /** Reads the extents into one buffer, end to end. */
  gather: ({ file, extents }: FileRanges): Uint8Array =>
    withFiles((open) => {
      const fd = open(file);
      const data = Buffer.allocUnsafeSlow(totalBytes(extents));
      let at = 0;
      for (const [offset, length] of extents) readFully(fd, data.subarray(at, (at += length)), offset);
      return data;
    }),

  /** The reverse of `gather`. Returns the ranges that it wrote. */
  scatter: ({ file, extents, data, unlessIn }: FileRanges & SkipOption & { data: Uint8Array }): Extent[] =>
    withFiles((open) => {
      const target = open(file, constants.O_WRONLY);
      const writer = new PageWriter(target, unlessIn === undefined ? undefined : rangeReader(open(unlessIn)));
      const all = Buffer.from(data.buffer, data.byteOffset, data.length);
      let at = 0;
      for (const [offset, length] of extents) writer.write(all.subarray(at, (at += length)), offset);
      return writer.written;
    }),

  /** The pages of a private file mapping that the process has written to, as offsets into the mapping. */
  privatePages({ pid, address, bytes }: { pid: number; address: number; bytes: number }): Extent[] {
    const { present, swapped, fileBacked } = PAGE_FLAG;
    const buffer = Buffer.allocUnsafeSlow(PAGEMAP_PAGES * 8);
    const pages: Extent[] = [];
    withFiles((open) => {
      const fd = open(`/proc/${pid}/pagemap`);
      for (let first = 0; first < bytes / PAGE_BYTES; first += PAGEMAP_PAGES) {
        const count = Math.min(PAGEMAP_PAGES, bytes / PAGE_BYTES - first);
        const entries = readFully(fd, buffer.subarray(0, count * 8), (address / PAGE_BYTES + first) * 8);
        if (entries.equals(UNTOUCHED)) continue;
        for (let page = 0; page < count; page++) {
          const flags = entries[page * 8 + 7] ?? 0;
          if (flags & swapped || (flags & present && !(flags & fileBacked)))
            append(pages, (first + page) * PAGE_BYTES, PAGE_BYTES);
        }
      }
    });
    return pages;
  },
};

export type Tasks = typeof tasks;
export type TaskResult<T> = { value: T } | { message: string; code: unknown };

/** An error loses its code on the way between threads, so it is sent as data. */
export default function run({ task, input }: { task: keyof Tasks; input: never }): TaskResult<unknown> {
  try {
    return { value: tasks[task](input) };
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    return { message: error.message, code: 'code' in error ? error.code : undefined };
  }
}

type RangeReader = (offset: number, length: number) => Buffer;

/** The reader reuses one buffer, so each result is valid only until the next call. */
function rangeReader(fd: number): RangeReader {
  let buffer = Buffer.alloc(0);
  return (offset, length) => {
    if (buffer.length < length) buffer = Buffer.allocUnsafe(length);
    return readFully(fd, buffer.subarray(0, length), offset);
  };
}

/** Writes to a file and records the ranges. With `readBase`, it writes only the pages that differ from that file. */
class PageWriter {
  readonly written: Extent[] = [];

  constructor(
    private readonly fd: number,
    private readonly readBase: RangeReader | undefined,
  ) {}

  write(data: Buffer, offset: number): void {
    const base = this.readBase?.(offset, data.length);
    const runs: Extent[] = base ? differences(data, base) : [[0, data.length]];
    for (const [start, bytes] of runs) {
      writeFully(this.fd, data.subarray(start, start + bytes), offset + start);
      append(this.written, offset + start, bytes);
    }
  }
}

function differences(data: Buffer, base: Buffer): Extent[] {
  const runs: Extent[] = [];
  if (data.equals(base)) return runs;
  for (let start = 0; start < data.length; start += PAGE_BYTES) {
    const end = Math.min(start + PAGE_BYTES, data.length);
    if (data.compare(base, start, end, start, end) !== 0) append(runs, start, end - start);
  }
  return runs;
}

function withFiles<T>(work: (open: (path: string, flags?: number) => number) => T): T {
  const opened: number[] = [];
  try {
    return work((path, flags = constants.O_RDONLY) => {
      const fd = openSync(path, flags, 0o600);
      opened.push(fd);
      return fd;
    });
  } finally {
    for (const fd of opened) closeSync(fd);
  }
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
