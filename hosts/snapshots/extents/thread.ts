// The bulk work itself. It runs on the threads of `bulk.ts`, where blocking calls are the fast ones.
import { createHash } from 'node:crypto';
import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';
import { hasCode } from '../../../schemas/errors.js';
import { append, type Extent, PAGE_BYTES, totalBytes } from './extents.js';
import { copyFileRange, lseek, SEEK_DATA, SEEK_HOLE } from './syscalls.js';

/** A range to copy: where it is in the source, where it goes, and its length. */
export type Move = [from: number, to: number, length: number];

const PAGEMAP_PAGES = 8192;
const UNTOUCHED = Buffer.alloc(PAGEMAP_PAGES * 8);

export const tasks = {
  /** Returns what it wrote. Pages that equal those of `unlessIn` at the same place are left out. */
  copy({
    from,
    to,
    moves,
    unlessIn,
  }: {
    from: string;
    to: string;
    moves: Move[];
    unlessIn?: string | undefined;
  }): Extent[] {
    return withFiles((open) => {
      const source = open(from);
      const target = new Target(
        open(to, constants.O_WRONLY | constants.O_CREAT),
        unlessIn === undefined ? undefined : open(unlessIn),
      );
      const buffer = Buffer.allocUnsafe(moves.reduce((most, [, , length]) => Math.max(most, length), 0));
      for (const [sourceOffset, offset, length] of moves)
        target.write(readFully(source, buffer.subarray(0, length), sourceOffset), offset);
      return target.written;
    });
  },

  /** Like `copy`, but a file system with reflinks shares the blocks instead. */
  share({ from, to, moves }: { from: string; to: string; moves: Move[] }): null {
    try {
      withFiles((open) => {
        const [source, target] = [open(from), open(to, constants.O_WRONLY)];
        for (const [sourceOffset, offset, length] of moves) {
          for (let done = 0; done < length;) {
            const bytes = copyFileRange(
              source,
              [sourceOffset + done],
              target,
              [offset + done],
              length - done,
              0,
            );
            if (bytes === 0) throw endsBefore(sourceOffset + length);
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

  /** The pages within `extents` that are not the same in both files. */
  differing({ file, base, extents }: { file: string; base: string; extents: Extent[] }): Extent[] {
    return withFiles((open) => {
      const longest = extents.reduce((most, [, length]) => Math.max(most, length), 0);
      const readerOf = (path: string): ((extent: Extent) => Buffer) => {
        const [fd, buffer] = [open(path), Buffer.allocUnsafe(longest)];
        return ([offset, length]) => readFully(fd, buffer.subarray(0, length), offset);
      };
      const [read, readBase] = [readerOf(file), readerOf(base)];
      return extents.flatMap((extent) =>
        differences(read(extent), readBase(extent)).map(([start, bytes]): Extent => [
          extent[0] + start,
          bytes,
        ]),
      );
    });
  },

  /** All of a file but its holes. */
  data({ file }: { file: string }): Extent[] {
    return withFiles((open) => {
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
    });
  },

  /** The SHA-256 of each group's bytes, end to end. */
  hash({ file, groups }: { file: string; groups: Extent[][] }): string[] {
    return groups.map((extents) =>
      createHash('sha256').update(tasks.gather({ file, extents })).digest('hex'),
    );
  },

  gather({ file, extents }: { file: string; extents: Extent[] }): Uint8Array {
    return withFiles((open) => {
      const fd = open(file);
      const data = Buffer.allocUnsafeSlow(totalBytes(extents));
      let at = 0;
      for (const [offset, length] of extents) readFully(fd, data.subarray(at, (at += length)), offset);
      return data;
    });
  },

  /** The reverse of `gather`. Like `copy`, it leaves out the pages of `unlessIn` and returns what it wrote. */
  scatter({
    file,
    extents,
    data,
    unlessIn,
  }: {
    file: string;
    extents: Extent[];
    data: Uint8Array;
    unlessIn?: string;
  }): Extent[] {
    return withFiles((open) => {
      const target = new Target(
        open(file, constants.O_WRONLY),
        unlessIn === undefined ? undefined : open(unlessIn),
      );
      const all = Buffer.from(data.buffer, data.byteOffset, data.length);
      let at = 0;
      for (const [offset, length] of extents) target.write(all.subarray(at, (at += length)), offset);
      return target.written;
    });
  },

  /** The pages of a private file mapping that the process has written to, as offsets into the mapping. */
  privatePages({ pid, address, bytes }: { pid: number; address: number; bytes: number }): Extent[] {
    const [present, swapped, fileBacked] = [0x80, 0x40, 0x20];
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
export type Outcome<T> = { value: T } | { message: string; code: unknown };

/** An error loses its code on the way between threads, so it is sent as data. */
export default function run({ task, input }: { task: keyof Tasks; input: never }): Outcome<unknown> {
  try {
    return { value: tasks[task](input) };
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    return { message: error.message, code: 'code' in error ? error.code : undefined };
  }
}

/** A file that gets only the pages in which it is to differ from `base`, if there is one. */
class Target {
  readonly written: Extent[] = [];
  #buffer = Buffer.alloc(0);

  constructor(
    private readonly fd: number,
    private readonly base: number | undefined,
  ) {}

  write(data: Buffer, offset: number): void {
    let runs: Extent[] = [[0, data.length]];
    if (this.base !== undefined) {
      if (this.#buffer.length < data.length) this.#buffer = Buffer.allocUnsafe(data.length);
      runs = differences(data, readFully(this.base, this.#buffer.subarray(0, data.length), offset));
    }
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
