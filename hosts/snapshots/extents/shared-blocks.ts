// The task that finds what was written to a file since a reflinked copy was made of it, without reading either.
import { subtract, union, type Extent } from './extents.js';
import { type Move, targetsOf, within } from './layers.js';
import { open } from './open-files.js';
import { ioctl } from './syscalls.js';

/** These are from <linux/fiemap.h>. */
const FS_IOC_FIEMAP = 0xc0_20_66_0b;
const FIEMAP_FLAG_SYNC = 1;
const EXTENT_FLAG = { last: 0x1, merged: 0x1000, shared: 0x2000 };
const HEADER_BYTES = 32;
const EXTENT_BYTES = 56;
const EXTENTS_PER_CALL = 4096;

/** The ranges in which two files on one file system may differ: all where either has blocks that the other does not. */
export function unsharedRanges(one: string, other: string): Extent[] {
  const [first, second] = [blocksOf(one), blocksOf(other)];
  const shared = first.placed.flatMap(([address, offset, length]) =>
    within(second.placed, [[offset, length]]).filter(([from, to]) => from - to === address - offset),
  );
  return subtract(union(first.all, second.all), targetsOf(shared));
}

/** `placed` has moves from the device to the file. It lacks blocks whose address says nothing, as compressed ones. */
function blocksOf(file: string): { all: Extent[]; placed: Move[] } {
  const fd = open(file);
  const all: Extent[] = [];
  const placed: Move[] = [];
  const request = Buffer.alloc(HEADER_BYTES + EXTENTS_PER_CALL * EXTENT_BYTES);
  for (let start = 0, count = EXTENTS_PER_CALL; count > 0;) {
    request.writeBigUInt64LE(BigInt(start), 0);
    request.writeBigUInt64LE(BigInt(Number.MAX_SAFE_INTEGER), 8);
    request.writeUInt32LE(FIEMAP_FLAG_SYNC, 16);
    request.writeUInt32LE(EXTENTS_PER_CALL, 24);
    ioctl(fd, FS_IOC_FIEMAP, request);
    count = request.readUInt32LE(20);
    for (let at = HEADER_BYTES; at < HEADER_BYTES + count * EXTENT_BYTES; at += EXTENT_BYTES) {
      const field = (index: number): number => Number(request.readBigUInt64LE(at + 8 * index));
      const [offset, address, length] = [field(0), field(1), field(2)];
      const flags = request.readUInt32LE(at + 40) & ~(EXTENT_FLAG.last | EXTENT_FLAG.merged);
      all.push([offset, length]);
      if (flags === EXTENT_FLAG.shared) placed.push([address, offset, length]);
      start = offset + length;
    }
  }
  return { all, placed };
}
