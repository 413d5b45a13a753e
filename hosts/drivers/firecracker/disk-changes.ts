// Finds what a Firecracker guest has written to its disk, which is one plain file. Firecracker keeps no list of that.
// The file's stamp tells whether anything was written. With reflinks, a copy from the previous capture tells where: a
// block that was written is no longer shared with it. Without them, the whole disk is compared during the pause.
import { constants, copyFile, rename } from 'node:fs/promises';
import { isAccessible } from '../../programs/search.js';
import { dataExtents, runTask } from '../../snapshots/extents/bulk.js';
import type { ChangeWriter } from '../../snapshots/extents/change-writer.js';
import { totalBytes, union } from '../../snapshots/extents/extents.js';
import { isStamped, remove, stamp } from '../../snapshots/extents/files.js';
import { coveredBy, toMoves } from '../../snapshots/extents/layers.js';
import type { SavedState } from '../driver.js';
import { FILE } from './files.js';
import type { Jail } from './jail.js';

/** Call before a restored guest runs. */
export async function beginTracking(jail: Jail, hasReflinks: boolean): Promise<void> {
  if (hasReflinks) await reflink(jail, FILE.previousDisk);
  await stamp(jail.outside(FILE.disk));
}

interface DiskCapture {
  writer: ChangeWriter;
  previous: SavedState | undefined;
  hasReflinks: boolean;
  /** The stamp and the copy are those of `previous`. It is false after a capture that was not kept. */
  isTracked: boolean;
}

/** The most that a capture would copy of the disk as it is now. */
export async function mostChangedBytes(
  jail: Jail,
  { hasReflinks, isTracked }: Pick<DiskCapture, 'hasReflinks' | 'isTracked'>,
): Promise<number> {
  const [disk, before] = [jail.outside(FILE.disk), jail.outside(FILE.previousDisk)];
  if (isTracked && isStamped(disk)) return 0;
  const isKnown = isTracked && hasReflinks && (await isAccessible(before));
  return totalBytes(await (isKnown ? runTask('unsharedRanges', disk, before) : dataExtents(disk)));
}

/** Call in the pause. It returns the rest of the work, which can be done while the guest runs. */
export async function captureDisk(jail: Jail, capture: DiskCapture): Promise<() => Promise<void>> {
  const { writer, previous, hasReflinks, isTracked } = capture;
  const disk = jail.outside(FILE.disk);
  if (isTracked && isStamped(disk)) return () => Promise.resolve();
  if (hasReflinks) await reflink(jail, FILE.frozenDisk);
  else await saveWholeDisk(jail, writer, previous);
  await stamp(disk);
  return async () => {
    if (!hasReflinks) return;
    const [frozen, before] = [jail.outside(FILE.frozenDisk), jail.outside(FILE.previousDisk)];
    if (!isTracked || !(await isAccessible(before))) return saveWholeDisk(jail, writer, previous, frozen);
    await writer.add(frozen, toMoves(await runTask('unsharedRanges', frozen, before)));
  };
}

/** Call once the latest capture has become the previous one. */
export async function keepFrozenDisk(jail: Jail): Promise<void> {
  const frozen = jail.outside(FILE.frozenDisk);
  if (await isAccessible(frozen)) await rename(frozen, jail.outside(FILE.previousDisk));
}

/** Compares all that has or had data, as a hole in `file` may be a range that the guest has discarded. */
export async function saveWholeDisk(
  jail: Jail,
  writer: ChangeWriter,
  previous: SavedState | undefined,
  file = jail.outside(FILE.disk),
): Promise<void> {
  const data = await Promise.all([file, jail.outside(FILE.baseDisk)].map(dataExtents));
  await writer.add(file, toMoves(union(...data, coveredBy(previous?.disk ?? []))));
}

async function reflink(jail: Jail, name: string): Promise<void> {
  await remove(jail.outside(name));
  await copyFile(jail.outside(FILE.disk), jail.outside(name), constants.COPYFILE_FICLONE_FORCE);
}
