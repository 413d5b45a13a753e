// A QEMU guest's writable disk: a chain of the template's file, a snapshot's layers, and an overlay that takes the writes.
//
// A capture of a machine that runs on puts a new overlay on top during the pause, and reads the old one afterwards. Once
// the capture is a snapshot, that snapshot's layers replace all that is between the template and the new overlay. So an
// overlay has only what was written since the previous capture. The overlays are numbered, and each step is worked
// out from QEMU's nodes and the folder's files, so a worker can go on from wherever another one died.
import { statSync } from 'node:fs';
import { link, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { dataExtents, ZEROS } from '../../snapshots/extents/bulk.js';
import type { ChangeWriter } from '../../snapshots/extents/change-writer.js';
import { allOrFirstError } from '../../snapshots/extents/concurrency.js';
import { type Extent, subtract, union } from '../../snapshots/extents/extents.js';
import { inodeOf, remove } from '../../snapshots/extents/files.js';
import { type Layer, targetsOf, toMoves, without } from '../../snapshots/extents/layers.js';
import { writeMachineInfo } from '../machine-folder.js';
import { diskNode, nodeName, overlayFileNode, savedNode } from './block-nodes.js';
import { FILE, overlayFile, type QemuInfo } from './files.js';
import { EMPTY_OVERLAY_BYTES, readOverlay, wholeClusters, writeIndex, writeOverlay } from './qcow2.js';
import type { Qmp } from './qmp.js';

/** Each capture that fails leaves an overlay behind. Once there are this many, a capture adds none, and saves the disk in its pause. */
const MAX_OVERLAYS = 8;

const BlockNode = z.object({ 'node-name': z.string() });
const Drives = z.array(z.object({ inserted: BlockNode }));

/** `top` is the number of the overlay that the guest writes to. `names` has all of QEMU's nodes. */
interface Chain {
  top: number;
  names: Set<string>;
}

export class QemuDisk {
  constructor(
    private readonly folder: string,
    private readonly qmp: Qmp,
    private readonly info: QemuInfo,
  ) {}

  /** Puts a snapshot's layers under the first overlay. */
  async load(layers: Layer[]): Promise<void> {
    if (layers.length > 0) await this.#putUnder(0, layers);
  }

  /** `top` is the overlay that the guest writes to. Without `hasNext`, it must be saved while the guest is paused. */
  async prepare({ withNext }: { withNext: boolean }): Promise<{ top: number; hasNext: boolean }> {
    const [{ top, names }, overlays] = await Promise.all([this.#readChain(), this.#overlays()]);
    const hasNext = withNext && overlays.filter((number) => number <= top).length < MAX_OVERLAYS;
    if (hasNext && !names.has(nodeName('disk', top + 1))) {
      await writeOverlay(this.#path(overlayFile(top + 1)), this.info.shape.diskMib * MIB);
      await this.qmp.execute('blockdev-add', { ...diskNode(top + 1, null), file: overlayFileNode(top + 1) });
    }
    return { top, hasNext };
  }

  /** Call in the pause. Returns the number of the newest overlay that the guest will not write to again. */
  async switchOverlay(top: number): Promise<number> {
    if (statSync(this.#path(overlayFile(top))).size === EMPTY_OVERLAY_BYTES) return top - 1;
    await this.qmp.execute('blockdev-snapshot', {
      node: nodeName('disk', top),
      overlay: nodeName('disk', top + 1),
    });
    return top;
  }

  /** Adds the overlays up to the number `last` to `writer`, and with `isComplete` also what lies under them. */
  async save(writer: ChangeWriter, last: number, { isComplete }: { isComplete: boolean }): Promise<void> {
    let seen: Extent[] = [];
    const add = async ({ file, moves }: Layer): Promise<void> => {
      await writer.add(file, without(moves, seen));
      seen = union(seen, targetsOf(moves));
    };
    for (const number of (await this.#overlays()).filter((each) => each <= last).reverse()) {
      const file = this.#path(overlayFile(number));
      const { data, zeros } = await readOverlay(file);
      await add({ file, moves: data });
      // The guest discards its free space, which is most of the disk. Where the template has none, nothing is read.
      const asInTemplate = zeros.length > 0 ? subtract(zeros, await this.#templateData()) : [];
      writer.revert(subtract(asInTemplate, seen));
      seen = union(seen, asInTemplate);
      await add({ file: ZEROS, moves: toMoves(zeros) });
    }
    if (!isComplete) return;
    for (const { file, extents } of this.#savedLayers)
      await add({ file: this.#path(file), moves: toMoves(extents) });
    if (this.info.booted)
      await add({ file: this.#path(FILE.disk), moves: toMoves(await dataExtents(this.#path(FILE.disk))) });
  }

  /** Replaces all that is under the top overlay with `layers`, which must have the same bytes. */
  async rebase(layers: Layer[]): Promise<void> {
    const overlays = await this.#overlays();
    if (overlays.length === 1) return;
    const { top, names } = await this.#readChain();
    const older = overlays.filter((number) => number < top);
    if (older.length === 0) return;
    await this.#putUnder(top, layers);
    // The oldest goes first. What a crash leaves is then still right, as a later overlay hides an earlier one.
    for (const number of older) await remove(this.#path(overlayFile(number)));
    const inUse = this.#savedLayers.flatMap(({ file }) => [file, indexOf(file)]);
    const isStale = (name: string): boolean => name.startsWith(FILE.savedDisk) && !inUse.includes(name);
    await Promise.all((await readdir(this.folder)).filter(isStale).map((name) => remove(this.#path(name))));
    const unused = [...names].flatMap((name) => {
      const [, kind, number = 0] = /^(disk|saved)(?:-(\d+))?$/.exec(name) ?? [];
      return kind && Number(number) < top
        ? [{ name, order: 2 * Number(number) + Number(kind === 'disk') }]
        : [];
    });
    // A node can go only once nothing is on top of it. The first overlay's file has a node of its own.
    for (const { name } of unused.sort((a, b) => b.order - a.order)) await this.#deleteNode(name);
    if (names.has(nodeName('overlay', 0))) await this.#deleteNode(nodeName('overlay', 0));
  }

  /** Whether the guest reads from the file that has this inode. */
  async reads(inode: bigint): Promise<boolean> {
    const names = [FILE.disk, FILE.root, FILE.system, ...this.#savedLayers.map(({ file }) => file)];
    return (await Promise.all(names.map((name) => inodeOf(this.#path(name))))).includes(inode);
  }

  get #savedLayers(): NonNullable<QemuInfo['savedLayers']> {
    const { savedLayers, savedDisk } = this.info;
    return savedLayers ?? (savedDisk.length > 0 ? [{ file: FILE.savedDisk, extents: savedDisk }] : []);
  }

  async #putUnder(top: number, layers: Layer[]): Promise<void> {
    const saved = layers.map(({ file: source, moves }, index) => ({
      source,
      file: `${FILE.savedDisk}-${top}-${index}`,
      extents: targetsOf(moves),
    }));
    await allOrFirstError(
      saved.map(async ({ source, file, extents }) => {
        await link(source, this.#path(file));
        await writeIndex(this.#path(indexOf(file)), this.info.shape.diskMib * MIB, extents);
      }),
    );
    const files = saved.map(({ file }) => ({ data: file, index: indexOf(file) }));
    if (saved.length > 0) await this.qmp.execute('blockdev-add', savedNode(top, files));
    const backing = saved.length > 0 ? nodeName('saved', top) : 'base';
    await this.qmp.execute('blockdev-reopen', { options: [diskNode(top, backing)] });
    this.info.savedLayers = saved.map(({ file, extents }) => ({ file, extents }));
    if (top > 0) await writeMachineInfo(this.folder, FILE.info, this.info);
  }

  async #readChain(): Promise<Chain> {
    const [drives, nodes] = await Promise.all([
      this.qmp.execute('query-block'),
      this.qmp.execute('query-named-block-nodes', { flat: true }),
    ]);
    const attached = Drives.parse(drives).map(({ inserted }) =>
      /^disk(?:-(\d+))?$/.exec(inserted['node-name']),
    );
    const match = attached.find((each) => each !== null);
    if (!match) throw new TorporError('machine_failed', "QEMU does not list the guest's disk.");
    const names = z
      .array(BlockNode)
      .parse(nodes)
      .map((node) => node['node-name']);
    return { top: Number(match[1] ?? 0), names: new Set(names) };
  }

  /** The numbers of the overlays in the folder, oldest first. */
  async #overlays(): Promise<number[]> {
    const matches = (await readdir(this.folder)).map((name) => /^disk(?:-(\d+))?\.qcow2$/.exec(name));
    return matches.flatMap((match) => (match ? [Number(match[1] ?? 0)] : [])).sort((a, b) => a - b);
  }

  async #templateData(): Promise<Extent[]> {
    return this.info.booted ? [] : wholeClusters(await dataExtents(this.#path(FILE.disk)));
  }

  async #deleteNode(name: string): Promise<void> {
    await this.qmp.execute('blockdev-del', { 'node-name': name });
  }

  #path(name: string): string {
    return join(this.folder, name);
  }
}

function indexOf(file: string): string {
  return `${file}.qcow2`;
}
