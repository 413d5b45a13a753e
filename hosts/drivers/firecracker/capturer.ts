// Captures a Firecracker machine. A diff snapshot has the pages that were written since Firecracker's last snapshot.
import { stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { diskFull, TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import { isAccessible } from '../../programs/search.js';
import { cloneFile, dataExtents } from '../../snapshots/extents/bulk.js';
import type { ChangeWriter, Changes } from '../../snapshots/extents/change-writer.js';
import { allOrFirstError } from '../../snapshots/extents/concurrency.js';
import { union } from '../../snapshots/extents/extents.js';
import { freeBytesIn, remove } from '../../snapshots/extents/files.js';
import { coveredBy, toMoves } from '../../snapshots/extents/layers.js';
import { DEVICES_FILE, layerWriter, wholeWriter } from '../capture-files.js';
import type { Capture, PauseHooks, SavedState } from '../driver.js';
import type { FirecrackerApi } from './api.js';
import { memoryOf } from './configuration.js';
import { captureDisk, keepFrozenDisk, mostChangedBytes, saveWholeDisk } from './disk-changes.js';
import { FILE, type FirecrackerInfo } from './files.js';
import type { Jail } from './jail.js';
import type { FirecrackerSetup } from './probe.js';

const MAX_DEVICES_BYTES = 16 * MIB;
/** The disk space that a capture leaves free for the other VMs' writes. */
const RESERVE_BYTES = 64 * MIB;

export interface MemoryUse {
  allBytes: number;
  /** How much the guest has written since this VMM started. */
  writtenBytes: number;
}

interface CapturerDeps extends Pick<FirecrackerSetup, 'hasExactHoles' | 'hasReflinks'> {
  api: FirecrackerApi;
  jail: Jail;
  shape: FirecrackerInfo['shape'];
  /** The machine has no template. */
  isBooted: boolean;
}

export class Capturer {
  constructor(private readonly deps: CapturerDeps) {}

  async capture(
    folder: string,
    previous: SavedState | undefined,
    usage: MemoryUse,
    { beforePause, afterPause }: PauseHooks,
  ): Promise<Capture> {
    const { api, jail, shape, isBooted, hasExactHoles, hasReflinks } = this.deps;
    const { bootMib, poolMib } = memoryOf(shape);
    const memoryBytes = (bootMib + poolMib) * MIB;
    const isFirstOrKept = !(await isAccessible(jail.outside(FILE.needsFull)));
    const isTracked = isFirstOrKept && previous !== undefined;
    // A diff needs exact holes: only a hole tells a page that did not change from one that is now zeros.
    const isDiff = hasExactHoles && (isTracked || (isFirstOrKept && isBooted));
    const diskBytes = await mostChangedBytes(jail, { hasReflinks, isTracked });
    await this.#assertDiskSpace(
      previous,
      isDiff ? usage.writtenBytes : usage.allBytes,
      usage.writtenBytes,
      diskBytes,
    );
    try {
      const memory = await this.#writerOf(folder, 'memory', memoryBytes, previous);
      const disk = await this.#writerOf(folder, 'disk', shape.diskMib * MIB, previous);
      await jail.addEmptyWritable(FILE.memoryOut, memoryBytes);
      await jail.addEmptyWritable(FILE.devicesOut, 0);

      await beforePause();
      await api.patch('/vm', { state: 'Paused' });
      // Firecracker may now forget which pages were written. Until this capture is kept, a later diff would miss them.
      await writeFile(jail.outside(FILE.needsFull), '');
      await api.put('/snapshot/create', {
        snapshot_type: isDiff ? 'Diff' : 'Full',
        snapshot_path: FILE.devicesOut,
        mem_file_path: FILE.memoryOut,
      });
      const finishDisk = await captureDisk(jail, { writer: disk, previous, hasReflinks, isTracked });
      await afterPause?.();

      await allOrFirstError([this.#saveMemory(memory, previous, isDiff), finishDisk()]);
      if ((await stat(jail.outside(FILE.devicesOut))).size > MAX_DEVICES_BYTES)
        throw new TorporError('machine_failed', "Firecracker's state file is too large to be one.");
      const devices = join(folder, DEVICES_FILE);
      await cloneFile(jail.outside(FILE.devicesOut), devices);
      return { devices, memory: memory.changes, disk: disk.changes };
    } finally {
      await jail.removeFile(FILE.memoryOut);
      await jail.removeFile(FILE.devicesOut);
    }
  }

  /** Lets the next capture be a diff from the latest. */
  async keep(): Promise<void> {
    await keepFrozenDisk(this.deps.jail);
    await remove(this.deps.jail.outside(FILE.needsFull));
  }

  async #saveMemory(writer: ChangeWriter, previous: SavedState | undefined, isDiff: boolean): Promise<void> {
    const { jail } = this.deps;
    const file = jail.outside(FILE.memoryOut);
    const replaced = isDiff
      ? []
      : union(await dataExtents(jail.outside(FILE.baseMemory)), coveredBy(previous?.memory ?? []));
    await writer.add(file, toMoves(union(await dataExtents(file), replaced)));
  }

  #writerOf(
    folder: string,
    name: 'memory' | 'disk',
    bytes: number,
    previous: SavedState | undefined,
  ): ChangeWriter | Promise<ChangeWriter> {
    const { jail, isBooted } = this.deps;
    const base = jail.outside(name === 'memory' ? FILE.baseMemory : FILE.baseDisk);
    return isBooted ? wholeWriter(folder, name, bytes) : layerWriter(folder, name, { base, previous });
  }

  /** A guest whose write finds the disk full is lost, so no capture starts that could fill the disk. */
  async #assertDiskSpace(
    previous: SavedState | undefined,
    snapshotBytes: number,
    writtenBytes: number,
    diskBytes: number,
  ): Promise<void> {
    const { jail } = this.deps;
    const copiedBytes = (previous ? writtenBytes : snapshotBytes) + diskBytes;
    // The guest syncs its disk first, which writes no more than it has in memory.
    const neededBytes = writtenBytes + snapshotBytes + copiedBytes + RESERVE_BYTES;
    if ((await freeBytesIn(jail.folder)) < neededBytes)
      throw diskFull(`the snapshot may need ${Math.ceil(neededBytes / MIB)} MiB`);
  }
}

/** Saves the changes to the disk of a guest that no longer runs. */
export async function saveEndedDisk(
  jail: Jail,
  folder: string,
  previous: SavedState | undefined,
): Promise<Changes> {
  const writer = layerWriter(folder, 'disk', { base: jail.outside(FILE.baseDisk), previous });
  await saveWholeDisk(jail, writer, previous);
  return writer.changes;
}
