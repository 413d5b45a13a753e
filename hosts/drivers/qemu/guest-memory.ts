// A restored guest's memory as the host sees it: one range of QEMU's address space, in which the template's file and
// the snapshot's layers are mapped privately. This file reads it through /proc and process_vm_readv.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { copy } from '../../snapshots/extents/bulk.js';
import type { ChangeWriter } from '../../snapshots/extents/change-writer.js';
import { byWindow, type Extent, union } from '../../snapshots/extents/extents.js';
import { inodeOf, remove } from '../../snapshots/extents/files.js';
import { type Layer, type Move, toMoves } from '../../snapshots/extents/layers.js';
import type { Mapping } from '../../snapshots/extents/page-tables.js';
import type { VmmProcess } from '../vmm-process.js';
import { Mapper } from './mapper.js';
import type { Qmp } from './qmp.js';

/** On `microvm`, memory beyond 3 GiB appears to the guest at 4 GiB. */
const LOW_MEMORY_BYTES = 3072 * MIB;
const GAP_BYTES = 1024 * MIB;
const DUMP_WINDOW_BYTES = 8 * MIB;
/** A process may have 65,530 mappings, and QEMU needs some for itself. Each mapped range costs up to two. */
const MAX_MAPPINGS = 60_000;
/** A wake maps no more ranges than this. The smallest of the rest are copied, which is quicker for them. */
const MAX_LOADED_RANGES = 16_384;

/** A line of /proc/PID/maps. `isTemplate` is false for a snapshot's layer, and for QEMU's own memory. */
interface MapLine {
  start: number;
  end: number;
  fileOffset: number;
  inode: bigint;
  isTemplate: boolean;
}

export class GuestMemory {
  private constructor(
    private readonly vmm: VmmProcess,
    private readonly qmp: Qmp,
    readonly mapping: Mapping,
    readonly mapper: Mapper | undefined,
  ) {}

  /** Call once QEMU answers. */
  static async find(vmm: VmmProcess, qmp: Qmp, bytes: number): Promise<GuestMemory> {
    const template = (await readMaps(vmm)).find(({ isTemplate }) => isTemplate);
    if (!template) throw new TorporError('machine_failed', "QEMU has not mapped the guest's memory.");
    const mapping = { pid: vmm.process.pid, address: template.start - template.fileOffset, bytes };
    return new GuestMemory(vmm, qmp, mapping, await Mapper.find(vmm));
  }

  /** Puts a snapshot's pages over the template's. */
  async load(layers: Layer[]): Promise<void> {
    const { mapper, mapping } = this;
    const { largest, others } = splitBySize(layers, mapper ? MAX_LOADED_RANGES : 0);
    await mapper?.load(largest);
    for (const { file, moves } of others) {
      const inProcess = moves.map(([from, to, length]): Move => [from, mapping.address + to, length]);
      await copy(file, `/proc/${mapping.pid}/mem`, inProcess);
    }
  }

  /** See `Mapper.remap`. It leaves out the smallest ranges if QEMU would have too many mappings. */
  async remap(layers: Layer[]): Promise<void> {
    const room = Math.floor((MAX_MAPPINGS - (await readMaps(this.vmm)).length) / 2);
    await this.mapper?.remap(splitBySize(layers, Math.max(0, room)).largest);
  }

  /** The ranges in which a snapshot's layer is mapped. */
  async layerRanges({ except = [] }: { except?: Layer[] } = {}): Promise<Extent[]> {
    const inodes = await Promise.all(except.map(({ file }) => inodeOf(file)));
    const lines = (await this.#ownLines()).filter(
      ({ isTemplate, inode }) => !isTemplate && !inodes.includes(inode),
    );
    return union(lines.map(({ start, end }) => [start - this.mapping.address, end - start]));
  }

  async maps(inode: bigint): Promise<boolean> {
    return (await this.#ownLines()).some((line) => line.inode === inode);
  }

  /** Adds the ranges to `writer`. It also works while the guest runs, but a page may then be read half written. */
  async save(writer: ChangeWriter, extents: Extent[]): Promise<void> {
    const { pid, address } = this.mapping;
    if (this.vmm.process.isChild) return writer.add(`/proc/${pid}/mem`, toMoves(extents, address));

    // The memory of an adopted QEMU cannot be read through /proc, so QEMU dumps it, one window at a time.
    const dump = join(this.vmm.folder, 'memory.dump');
    try {
      for (const window of byWindow(extents, DUMP_WINDOW_BYTES)) {
        const start = Math.min(...window.map(([offset]) => offset));
        const size = Math.max(...window.map(([offset, length]) => offset + length)) - start;
        const guestAddress = start < LOW_MEMORY_BYTES ? start : start + GAP_BYTES;
        await this.qmp.execute('pmemsave', { val: guestAddress, size, filename: dump });
        await writer.add(dump, toMoves(window, -start));
      }
    } finally {
      await remove(dump);
    }
  }

  async #ownLines(): Promise<MapLine[]> {
    const { address, bytes } = this.mapping;
    return (await readMaps(this.vmm)).filter(({ start, end }) => start >= address && end <= address + bytes);
  }
}

async function readMaps({ process }: VmmProcess): Promise<MapLine[]> {
  const text = await readFile(`/proc/${process.pid}/maps`, 'latin1');
  return [...text.matchAll(/^(\w+)-(\w+) \S+ (\w+) \S+ (\d+)(.*)$/gm)].map(
    ([, start, end, offset, inode, path]) => ({
      start: Number(`0x${start}`),
      end: Number(`0x${end}`),
      fileOffset: Number(`0x${offset}`),
      inode: BigInt(inode ?? 0),
      isTemplate: /\/memory\.base( \(deleted\))?$/.test(path ?? ''),
    }),
  );
}

/** Splits the layers into their `count` largest ranges and the others. */
function splitBySize(layers: Layer[], count: number): { largest: Layer[]; others: Layer[] } {
  const all = layers.flatMap(({ moves }) => moves);
  if (all.length <= count) return { largest: layers, others: [] };
  const chosen = new Set(all.sort((a, b) => b[2] - a[2]).slice(0, count));
  const select = (isChosen: boolean): Layer[] =>
    layers
      .map(({ file, moves }) => ({ file, moves: moves.filter((move) => chosen.has(move) === isChosen) }))
      .filter(({ moves }) => moves.length > 0);
  return { largest: select(true), others: select(false) };
}
