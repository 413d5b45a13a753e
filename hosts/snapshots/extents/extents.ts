// Arithmetic on lists of byte ranges, which describe the used parts of sparse memory and disk files.
import { z } from 'zod';

export const PAGE_BYTES = 4096;

/** A range of bytes. Lists of them are sorted and do not overlap. */
export const Extent = z.tuple([z.int().min(0), z.int().min(1)]);
export type Extent = [offset: number, length: number];

/** Adds a range at the end of a list, joined to the last if they touch. */
export function append(extents: Extent[], offset: number, length: number): void {
  const last = extents.at(-1);
  if (last && offset <= last[0] + last[1]) last[1] = Math.max(last[1], offset + length - last[0]);
  else extents.push([offset, length]);
}

export function union(...lists: Extent[][]): Extent[] {
  const joined: Extent[] = [];
  for (const [offset, length] of lists.flat().sort((a, b) => a[0] - b[0])) append(joined, offset, length);
  return joined;
}

/** The ranges that are in `extents` and not in `removed`. */
export function subtract(extents: Extent[], removed: Extent[]): Extent[] {
  const left: Extent[] = [];
  let index = 0;
  for (const [start, length] of extents) {
    for (let offset = start; offset < start + length;) {
      const [cutStart, cutLength] = removed[index] ?? [Infinity, 0];
      if (cutStart + cutLength <= offset) {
        index++;
        continue;
      }
      if (cutStart > offset) append(left, offset, Math.min(cutStart, start + length) - offset);
      offset = cutStart + cutLength;
    }
  }
  return left;
}

export function totalBytes(extents: Extent[]): number {
  return extents.reduce((sum, [, length]) => sum + length, 0);
}

/** Cuts at every multiple of `windowBytes`, and returns the extents of each window that is not empty. */
export function byWindow(extents: Extent[], windowBytes: number): Extent[][] {
  const windows = new Map<number, Extent[]>();
  for (const [start, length] of extents) {
    for (let offset = start; offset < start + length;) {
      const index = Math.floor(offset / windowBytes);
      const end = Math.min(start + length, (index + 1) * windowBytes);
      const window = windows.get(index) ?? [];
      window.push([offset, end - offset]);
      windows.set(index, window);
      offset = end;
    }
  }
  return [...windows.values()];
}

/** Splits `items` into consecutive batches. A batch ends with the item that brings it to `batchBytes`. */
export function* batches<T>(items: T[], bytesOf: (item: T) => number, batchBytes: number): Generator<T[]> {
  let batch: T[] = [];
  let bytes = 0;
  for (const item of items) {
    batch.push(item);
    bytes += bytesOf(item);
    if (bytes >= batchBytes) {
      yield batch;
      batch = [];
      bytes = 0;
    }
  }
  if (batch.length > 0) yield batch;
}
