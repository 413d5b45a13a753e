// Reads many ranges of another process's memory in few calls, with libc's process_vm_readv, loaded through koffi.
import { promisify } from 'node:util';
import koffi from 'koffi';
import { batches, byWindow, type Extent, PAGE_BYTES, totalBytes } from './extents.js';

/** A batch stays below twice this size. A range is at least a page, so no call exceeds the limit of 1,024 ranges. */
const CALL_BYTES = 512 * PAGE_BYTES;

const Range = koffi.struct({ start: 'void *', bytes: 'size_t' });
const readRanges = promisify(
  koffi
    .load('libc.so.6')
    .func('process_vm_readv', 'int64_t', ['int', koffi.pointer(Range), 'ulong', 'void *', 'ulong', 'ulong'])
    .async,
) as (...args: unknown[]) => Promise<number | bigint>;

/** Concatenates the extents, whose offsets count from `address`, in `into`. Returns false if any could not be read. */
export async function readProcess(
  pid: number,
  address: number,
  extents: Extent[],
  into: Buffer,
): Promise<boolean> {
  const calls: Promise<boolean>[] = [];
  let at = 0;
  for (const ranges of batches(byWindow(extents, CALL_BYTES).flat(), ([, length]) => length, CALL_BYTES)) {
    const bytes = totalBytes(ranges);
    const addresses = ranges.flatMap(([offset, length]) => [address + offset, length]);
    const remote = BigUint64Array.from(addresses, BigInt);
    const local = { start: into.subarray(at, (at += bytes)), bytes };
    calls.push(readRanges(pid, local, 1, remote, ranges.length, 0).then((read) => Number(read) === bytes));
  }
  return (await Promise.all(calls)).every(Boolean);
}
