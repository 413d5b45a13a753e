// Tasks that ask the kernel which pages of a private file mapping another process has written to. Offsets count from
// the start of the mapping.
import { append, type Extent, PAGE_BYTES, union } from './extents.js';
import { open, rangeReader } from './open-files.js';
import { addressOf, ioctl } from './syscalls.js';

export interface Mapping {
  pid: number;
  address: number;
  bytes: number;
}

const PAGES_PER_READ = 8192;
const EMPTY_PAGEMAP = Buffer.alloc(PAGES_PER_READ * 8);
/** /proc/PID/pagemap has an entry of 8 bytes for each page. These flags are in its top byte. */
const PAGE_FLAG = { present: 0x80, swapped: 0x40, fileBacked: 0x20 };

/** These are from <linux/fs.h>, of Linux 6.7 and later. */
const PAGEMAP_SCAN = 0xc0_60_66_10;
const SCAN_FLAG = { protectMatching: 1, requireTracking: 2 };
const PAGE_IS = { written: 2, file: 4, present: 8, swapped: 16 };
const RANGES_PER_SCAN = 8192;
/** Each range is its start, its end and its categories. */
const scannedRanges = new BigUint64Array(3 * RANGES_PER_SCAN);

/** Every page that the process has ever written to. It works on any kernel. */
export function privatePages({ pid, address, bytes }: Mapping): Extent[] {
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
}

/**
 * The pages that were written since they were last marked as clean, or with `isAll` ever. The process must have
 * registered the mapping for userfaultfd's asynchronous write protection. `markClean` marks the pages that are found.
 */
export function trackedPages(
  { pid, address, bytes }: Mapping,
  { isAll, markClean }: { isAll: boolean; markClean: boolean },
): Extent[] {
  const { written, file, present, swapped } = PAGE_IS;
  const fd = open(`/proc/${pid}/pagemap`);
  const flags = SCAN_FLAG.requireTracking | (markClean ? SCAN_FLAG.protectMatching : 0);
  const categories = { inverted: file, all: file | (isAll ? 0 : written), any: present | swapped };
  const pages: Extent[] = [];
  for (let start = address, count = RANGES_PER_SCAN; count === RANGES_PER_SCAN;) {
    const output = [addressOf(scannedRanges), RANGES_PER_SCAN, 0];
    const filter = [categories.inverted, categories.all, categories.any, present];
    // This is `struct pm_scan_arg`. The kernel sets its fifth field to the address that the scan has reached.
    const request = BigUint64Array.from([96, flags, start, address + bytes, 0, ...output, ...filter], BigInt);
    count = ioctl(fd, PAGEMAP_SCAN, request);
    for (let index = 0; index < count; index++) {
      const [first, end] = [Number(scannedRanges[3 * index]), Number(scannedRanges[3 * index + 1])];
      pages.push([first - address, end - first]);
    }
    start = Number(request[4]);
  }
  return union(pages);
}
