// Compresses, decompresses and checks chunks, which is the part of a transfer that needs the CPU.
import { subtle } from 'node:crypto';
import { promisify } from 'node:util';
import { brotliCompress, brotliDecompress, constants } from 'node:zlib';
import pLimit from 'p-limit';
import { MIB } from '../../../schemas/limits.js';
import { runTask } from '../extents/bulk.js';
import { type Extent, totalBytes } from '../extents/extents.js';
import type { Chunk } from './manifest.js';

/** Uses at most two of the four threads in Node's pool. No slot is held while waiting for a store. */
const withCpuSlot = pLimit(2);

/** Where a chunk's bytes are on a host: in these ranges of the file, in this order. */
export interface Place {
  file: string;
  ranges: Extent[];
}

/** Reads a chunk from its place and compresses it. Returns undefined if the bytes no longer match the chunk's digest. */
export function pack(
  { file, ranges }: Place,
  chunk: Chunk,
  quality: number,
): Promise<Uint8Array | undefined> {
  return withCpuSlot(async () => {
    const data = await runTask('gather', file, ranges);
    if (!(await matches(data, chunk))) return undefined;
    const params = {
      [constants.BROTLI_PARAM_QUALITY]: quality,
      // These two suit memory, which repeats at multiples of 8 bytes and is not text. They save about 3%.
      [constants.BROTLI_PARAM_NPOSTFIX]: 3,
      [constants.BROTLI_PARAM_DISABLE_LITERAL_CONTEXT_MODELING]: 1,
    };
    return promisify(brotliCompress)(data, { params, chunkSize: MIB });
  });
}

/** Returns whether `packed` decompresses to the chunk. If so, and if `place` is given, writes the bytes there. */
export function unpack(packed: Uint8Array, chunk: Chunk, place?: Place): Promise<boolean> {
  return withCpuSlot(async () => {
    const maxOutputLength = totalBytes(chunk.extents);
    const options = { maxOutputLength, chunkSize: maxOutputLength + 64 };
    const data = await promisify(brotliDecompress)(packed, options).catch(() => undefined);
    if (!data || !(await matches(data, chunk))) return false;
    if (place) await runTask('scatter', place.file, place.ranges, data);
    return true;
  });
}

async function matches(data: Uint8Array, chunk: Chunk): Promise<boolean> {
  return Buffer.from(await subtle.digest('SHA-256', data)).toString('hex') === chunk.digest;
}
