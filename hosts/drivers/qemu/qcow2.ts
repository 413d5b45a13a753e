// Reads and writes just enough of the qcow2 disk format that a restore and a capture need no `qemu-img`. One run of
// that program costs more than all the work here. The tests check the written files with `qemu-img`.
import { open, writeFile } from 'node:fs/promises';
import { append, byWindow, type Extent, union } from '../../snapshots/extents/extents.js';
import { joinMoves, type Move } from '../../snapshots/extents/layers.js';

const CLUSTER_BITS = 16;
export const CLUSTER_BYTES = 2 ** CLUSTER_BITS;
const TABLE_ENTRIES = CLUSTER_BYTES / 8;
const TABLE_SPAN_BYTES = TABLE_ENTRIES * CLUSTER_BYTES;
/** The numbers of the first clusters in the files that this module writes. Second-level tables follow them. */
const REFCOUNT_TABLE = 1;
const REFCOUNT_BLOCK = 2;
const TOP_TABLE = 3;
const FIXED_CLUSTERS = 4;
/** Any write or discard makes an overlay longer, as it needs a second-level table. */
export const EMPTY_OVERLAY_BYTES = FIXED_CLUSTERS * CLUSTER_BYTES;

/** A table's entry has 64 bits, which are handled as two halves, because a disk has too many entries for bigints. */
const HALF = 2 ** 32;
const OFFSET_MASK = { high: 0x00_ff_ff_ff, low: 0xff_ff_fe_00 };
const REFCOUNT_IS_ONE = 0x80_00_00_00;
const READS_AS_ZERO = 1;
const EXTERNAL_DATA_FILE = 4n;

/** Writes an empty image, for a machine to write to. */
export function writeOverlay(file: string, diskBytes: number): Promise<void> {
  return writeFile(file, emptyImage(diskBytes, 0), { mode: 0o600 });
}

/**
 * Writes an image with tables only, whose external data file is a snapshot's sparse disk. QEMU uses it as a layer.
 * Each extent must start and end on a cluster's boundary.
 */
export function writeIndex(file: string, diskBytes: number, extents: Extent[]): Promise<void> {
  const spanOf = (offset: number): number => Math.floor(offset / TABLE_SPAN_BYTES);
  const pieces = byWindow(extents, TABLE_SPAN_BYTES);
  const image = emptyImage(diskBytes, pieces.length);
  image.writeBigUInt64BE(EXTERNAL_DATA_FILE, 72); // the header's incompatible features
  const view = new DataView(image.buffer, image.byteOffset);
  const point = (entryAt: number, offset: number): void => {
    view.setUint32(entryAt, REFCOUNT_IS_ONE + Math.floor(offset / HALF));
    view.setUint32(entryAt + 4, offset % HALF);
  };
  for (const [index, piece] of pieces.entries()) {
    const table = (FIXED_CLUSTERS + index) * CLUSTER_BYTES;
    for (const [start, length] of piece) {
      point(TOP_TABLE * CLUSTER_BYTES + spanOf(start) * 8, table);
      for (let offset = start; offset < start + length; offset += CLUSTER_BYTES)
        point(table + ((offset / CLUSTER_BYTES) % TABLE_ENTRIES) * 8, offset);
    }
  }
  return writeFile(file, image, { mode: 0o600 });
}

/** Lists what a machine wrote to an overlay: `data` as moves from that file, and the ranges that it zeroed or discarded. */
export async function readOverlay(file: string): Promise<{ data: Move[]; zeros: Extent[] }> {
  const handle = await open(file, 'r');
  try {
    /** Returns the entries that are not empty. */
    const readTable = async (at: number): Promise<{ index: number; offset: number; isZero: boolean }[]> => {
      const view = new DataView(new ArrayBuffer(CLUSTER_BYTES));
      await handle.read(view, 0, CLUSTER_BYTES, at);
      const entries = [];
      for (let index = 0; index < TABLE_ENTRIES; index++) {
        const high = view.getUint32(index * 8);
        const low = view.getUint32(index * 8 + 4);
        const offset = (high & OFFSET_MASK.high) * HALF + ((low & OFFSET_MASK.low) >>> 0);
        if (high !== 0 || low !== 0) entries.push({ index, offset, isZero: (low & READS_AS_ZERO) !== 0 });
      }
      return entries;
    };
    const data: Move[] = [];
    const zeros: Extent[] = [];
    for (const span of await readTable(TOP_TABLE * CLUSTER_BYTES)) {
      for (const { index, offset, isZero } of await readTable(span.offset)) {
        const to = span.index * TABLE_SPAN_BYTES + index * CLUSTER_BYTES;
        if (isZero) append(zeros, to, CLUSTER_BYTES);
        else data.push([offset, to, CLUSTER_BYTES]);
      }
    }
    return { data: joinMoves(data), zeros };
  } finally {
    await handle.close();
  }
}

/** Widens the extents to the clusters that they touch. */
export function wholeClusters(extents: Extent[]): Extent[] {
  const roundDown = (offset: number): number => offset - (offset % CLUSTER_BYTES);
  const widen = ([offset, length]: Extent): Extent => [
    roundDown(offset),
    roundDown(offset + length - 1) + CLUSTER_BYTES - roundDown(offset),
  ];
  return union(extents.map(widen));
}

function emptyImage(diskBytes: number, tables: number): Buffer {
  const clusters = FIXED_CLUSTERS + tables;
  const image = Buffer.alloc(clusters * CLUSTER_BYTES);
  image.write('QFI\xfb', 0, 'latin1');
  image.writeUInt32BE(3, 4); // version
  image.writeUInt32BE(CLUSTER_BITS, 20);
  image.writeBigUInt64BE(BigInt(diskBytes), 24);
  image.writeUInt32BE(Math.ceil(diskBytes / TABLE_SPAN_BYTES), 36); // entries in the top table
  image.writeBigUInt64BE(BigInt(TOP_TABLE * CLUSTER_BYTES), 40);
  image.writeBigUInt64BE(BigInt(REFCOUNT_TABLE * CLUSTER_BYTES), 48);
  image.writeUInt32BE(1, 56); // clusters in the refcount table
  image.writeUInt32BE(4, 96); // a refcount has 2^4 bits
  image.writeUInt32BE(104, 100); // length of this header
  image.writeBigUInt64BE(BigInt(REFCOUNT_BLOCK * CLUSTER_BYTES), REFCOUNT_TABLE * CLUSTER_BYTES);
  for (let cluster = 0; cluster < clusters; cluster++)
    image.writeUInt16BE(1, REFCOUNT_BLOCK * CLUSTER_BYTES + cluster * 2);
  return image;
}
