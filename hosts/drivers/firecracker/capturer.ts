// A diff has the pages that were written since Firecracker's last snapshot. Added to those of the capture before,
// they are all that differs from the template.
import { link, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { diskFull, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { cloneFile, dataOf, differing, share } from '../../snapshots/extents/bulk.js';
import { type Extent, subtract, totalBytes, union } from '../../snapshots/extents/extents.js';
import { createSparse, freeBytesIn, remove } from '../../snapshots/extents/files.js';
import { isAccessible } from '../../programs/search.js';
import type { Capture, Pause } from '../driver.js';
import { writeLayout } from '../machine-folder.js';
import type { Api } from './api.js';
import { FILE, memoryOf } from './configuration.js';
import type { Jail } from './jail.js';
import { type Layout, savedFileOf } from './layout.js';

const MOST_DEVICES_BYTES = 16 * MIB;
/** For the other VMs' writes. */
const RESERVE_BYTES = 64 * MIB;

interface MemoryUse {
  allBytes: number;
  /** Since the machine was started. */
  writtenBytes: number;
}

export class Capturer {
  /** Only a hole tells a page that did not change from one that is now zeros. */
  readonly #canDiff: boolean;
  #layout: Layout;

  constructor(
    private readonly api: Api,
    private readonly jail: Jail,
    layout: Layout,
    hasExactHoles: boolean,
  ) {
    this.#layout = layout;
    this.#canDiff = hasExactHoles;
  }

  async capture(folder: string, use: MemoryUse, { beforePause, afterPause }: Pause): Promise<Capture> {
    const jail = this.jail;
    const { shape, saved } = this.#layout;
    const { bootMib, poolMib } = memoryOf(shape);
    const [devices, memory, disk] = [join(folder, 'devices'), join(folder, 'memory'), join(folder, 'disk')];
    const isDiff = this.#canDiff && !(await isAccessible(jail.outside(FILE.needsFull)));
    await this.#assertRoom(isDiff ? use.writtenBytes : use.allBytes, use.writtenBytes);
    try {
      await createSparse(memory, (bootMib + poolMib) * MIB);
      await createSparse(disk, shape.diskMib * MIB);
      await jail.giveEmpty(FILE.memoryOut, (bootMib + poolMib) * MIB);
      await jail.giveEmpty(FILE.devicesOut, 0);
      if (isDiff) await share(jail.outside(savedFileOf(this.#layout)), memory, saved.extents);

      await beforePause();
      await this.api.patch('/vm', { state: 'Paused' });
      // Firecracker may now forget which pages were written. Until we have them safe, no later diff would be whole.
      await writeFile(jail.outside(FILE.needsFull), '');
      await this.api.put('/snapshot/create', {
        snapshot_type: isDiff ? 'Diff' : 'Full',
        snapshot_path: FILE.devicesOut,
        mem_file_path: FILE.memoryOut,
      });

      const blocks = await this.#takeChanges(FILE.disk, FILE.baseDisk, disk);
      await afterPause?.();

      const written = isDiff ? await dataOf(jail.outside(FILE.memoryOut)) : undefined;
      const changed = await this.#takeChanges(FILE.memoryOut, FILE.baseMemory, memory, written);
      const pages = written ? union(subtract(saved.extents, written), changed) : changed;
      await this.#remember(memory, pages);

      if ((await stat(jail.outside(FILE.devicesOut))).size > MOST_DEVICES_BYTES)
        throw new TorporError('machine_failed', "Firecracker's state file is too large to be one.");
      await cloneFile(jail.outside(FILE.devicesOut), devices);
      return { devices, memory: { file: memory, extents: pages }, disk: { file: disk, extents: blocks } };
    } finally {
      await jail.takeAway(FILE.memoryOut);
      await jail.takeAway(FILE.devicesOut);
    }
  }

  /** A guest whose write finds the disk full is lost, so a capture that could fill it is not begun. */
  async #assertRoom(snapshotBytes: number, writtenBytes: number): Promise<void> {
    const copiedBytes =
      totalBytes(this.#layout.saved.extents) +
      writtenBytes +
      totalBytes(await dataOf(this.jail.outside(FILE.disk)));
    // The guest's sync comes first, and writes no more than it has in memory.
    const neededBytes = writtenBytes + snapshotBytes + copiedBytes + RESERVE_BYTES;
    if ((await freeBytesIn(this.jail.folder)) < neededBytes)
      throw diskFull(`the snapshot may need ${Math.ceil(neededBytes / MIB)} MiB`);
  }

  /** Puts into `target` what differs from the base. Without `within`, all of the file counts. */
  async #takeChanges(name: string, baseName: string, target: string, within?: Extent[]): Promise<Extent[]> {
    const [file, base] = [this.jail.outside(name), this.jail.outside(baseName)];
    const changed = await differing(file, base, within ?? union(await dataOf(file), await dataOf(base)));
    await share(file, target, changed);
    return changed;
  }

  async #remember(memory: string, extents: Extent[]): Promise<void> {
    const jail = this.jail;
    const [before, next] = [
      this.#layout,
      { ...this.#layout, saved: { count: this.#layout.saved.count + 1, extents } },
    ];
    await remove(jail.outside(savedFileOf(next)));
    await link(memory, jail.outside(savedFileOf(next)));
    await writeLayout(jail.folder, FILE.layout, next);
    this.#layout = next;
    await remove(jail.outside(savedFileOf(before)));
    await remove(jail.outside(FILE.needsFull));
  }
}
