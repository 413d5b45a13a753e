// Reads and writes just enough of the qcow2 disk format that a restore and a capture need no `qemu-img`. One run of
// that program costs more than all the work here. The tests check the written files with `qemu-img`.
import { open, writeFile } from 'node:fs/promises';
import type { Extent } from '../../snapshots/extents/extents.js';
import type { Move } from '../../snapshots/extents/thread.js';

const CLUSTER_BITS = 16;
const CLUSTER_BYTES = 2 ** CLUSTER_BITS;
const TABLE_ENTRIES = CLUSTER_BYTES / 8;
const TABLE_SPAN_BYTES = TABLE_ENTRIES * CLUSTER_BYTES;
/** The numbers of the first clusters in the files that this module writes. Second-level tables follow them. */
const REFCOUNT_TABLE = 1;
const REFCOUNT_BLOCK = 2;
const TOP_TABLE = 3;
const FIXED_CLUSTERS = 4;

const OFFSET_MASK = 0x00ff_ffff_ffff_fe00n;
const REFCOUNT_IS_ONE = 1n << 63n;
const READS_AS_ZERO = 1n;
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
  const clusterOffsets = extents.flatMap(([offset, length]) =>
    Array.from({ length: length / CLUSTER_BYTES }, (_, index) => offset + index * CLUSTER_BYTES),
  );
  const spans = [...new Set(clusterOffsets.map((offset) => Math.floor(offset / TABLE_SPAN_BYTES)))];
  const image = emptyImage(diskBytes, spans.length);
  image.writeBigUInt64BE(EXTERNAL_DATA_FILE, 72); // the header's incompatible features
  for (const offset of clusterOffsets) {
    const span = Math.floor(offset / TABLE_SPAN_BYTES);
    const table = (FIXED_CLUSTERS + spans.indexOf(span)) * CLUSTER_BYTES;
    image.writeBigUInt64BE(BigInt(table) | REFCOUNT_IS_ONE, TOP_TABLE * CLUSTER_BYTES + span * 8);
    image.writeBigUInt64BE(
      BigInt(offset) | REFCOUNT_IS_ONE,
      table + ((offset / CLUSTER_BYTES) % TABLE_ENTRIES) * 8,
    );
  }
  return writeFile(file, image, { mode: 0o600 });
}

/** Lists what a machine wrote to an overlay, as copies to the disk: `data` from that file, and `zeros` from /dev/zero. */
export async function readOverlay(file: string): Promise<{ data: Move[]; zeros: Move[] }> {
  const handle = await open(file, 'r');
  try {
    const readTable = async (offset: number): Promise<BigUint64Array> => {
      const table = new BigUint64Array(TABLE_ENTRIES);
      const bytes = Buffer.from(table.buffer);
      await handle.read(bytes, 0, CLUSTER_BYTES, offset);
      bytes.swap64();
      return table;
    };
    const data: Move[] = [];
    const zeros: Move[] = [];
    for (const [span, pointer] of (await readTable(TOP_TABLE * CLUSTER_BYTES)).entries()) {
      if (pointer === 0n) continue;
      (await readTable(Number(pointer & OFFSET_MASK))).forEach((entry, index) => {
        if (entry === 0n) return;
        const offset = span * TABLE_SPAN_BYTES + index * CLUSTER_BYTES;
        if (entry & READS_AS_ZERO) zeros.push([0, offset, CLUSTER_BYTES]);
        else data.push([Number(entry & OFFSET_MASK), offset, CLUSTER_BYTES]);
      });
    }
    return { data, zeros };
  } finally {
    await handle.close();
  }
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
