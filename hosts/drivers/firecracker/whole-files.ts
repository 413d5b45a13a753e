// Firecracker takes one file as a guest's memory and one as its disk, so a snapshot's layers must be merged with its
// template's files. Without reflinks that is a copy. To spare a wake the copy, a machine that hibernates leaves both
// files in its snapshot's folder, and the next restore there takes them up.
import { readFileSync } from 'node:fs';
import { link, rename, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode } from '../../../schemas/errors.js';
import { applyLayers, cloneFile } from '../../snapshots/extents/bulk.js';
import { type Extent, subtract } from '../../snapshots/extents/extents.js';
import { isStamped, remove, stamp } from '../../snapshots/extents/files.js';
import { coveredBy, layersWithin, toMoves } from '../../snapshots/extents/layers.js';
import type { SavedState } from '../driver.js';
import { FILE } from './files.js';
import type { Jail } from './jail.js';

const merging = new Map<string, Promise<void>>();

/** Gives the machine's folder its memory. All forks of a snapshot get links to one file, and so share its pages. */
export async function placeMemory(jail: Jail, saved: SavedState): Promise<void> {
  const [base, own] = [jail.outside(FILE.baseMemory), jail.outside(FILE.memory)];
  if (saved.memory.length === 0) return link(base, own);
  const whole = wholeFileOf(saved, 'memory');
  if (isStamped(whole) && (await succeedsUnlessMissing(link(whole, own)))) return;
  const merged = merging.get(whole) ?? merge(base, saved, whole).finally(() => merging.delete(whole));
  merging.set(whole, merged);
  await merged;
  await link(whole, own);
}

/** Turns the machine's copy of its template's disk into the snapshot's disk. Each machine needs a file of its own. */
export async function placeDisk(jail: Jail, saved: SavedState): Promise<void> {
  const [own, taken] = [jail.outside(FILE.disk), jail.outside(FILE.takenDisk)];
  if (saved.disk.length === 0) return;
  const isTaken = await succeedsUnlessMissing(rename(wholeFileOf(saved, 'disk'), taken));
  if (!isTaken || !isStamped(taken)) return remove(taken).then(() => applyLayers(saved.disk, own));
  await jail.removeFile(FILE.disk);
  await rename(taken, own);
  await jail.addWritable(FILE.disk);
}

/** Call once Firecracker has exited. Its guest must not have run since `saved` was captured. */
export async function leaveDisk(jail: Jail, saved: SavedState): Promise<void> {
  const own = jail.outside(FILE.disk);
  if (saved.disk.length > 0 && isStamped(own)) await rename(own, wholeFileOf(saved, 'disk'));
}

/**
 * Brings the file that the machine had mapped up to `saved`, by writing only what has `changed` since `loaded`. It does
 * nothing if another machine maps the file. Call it once Firecracker has exited.
 */
export async function leaveMemory(
  jail: Jail,
  { loaded, saved, changed }: { loaded: SavedState; saved: SavedState; changed: Extent[] },
): Promise<void> {
  const own = jail.outside(FILE.memory);
  if (loaded.memory.length === 0) return;
  await remove(join(jail.root, FILE.memory));
  if ((await stat(own)).nlink > 2) return;
  await remove(wholeFileOf(loaded, 'memory'));
  if ((await stat(own)).nlink > 1 || !isStamped(own)) return;
  const layers = layersWithin(saved.memory, changed);
  const reverted = {
    file: jail.outside(FILE.baseMemory),
    moves: toMoves(subtract(changed, coveredBy(layers))),
  };
  await applyLayers([reverted, ...layers], own);
  await stamp(own);
  await rename(own, wholeFileOf(saved, 'memory'));
}

/** These files are never synced, so their names have the boot id, and they are not used after the host restarts. */
function wholeFileOf({ devices }: SavedState, name: 'memory' | 'disk'): string {
  const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim();
  return join(dirname(devices), `${name}.whole-${bootId}`);
}

async function merge(base: string, saved: SavedState, whole: string): Promise<void> {
  const partial = `${whole}.partial`;
  try {
    await cloneFile(base, partial);
    await applyLayers(saved.memory, partial);
    await stamp(partial);
    await rename(partial, whole);
  } finally {
    await remove(partial);
  }
}

function succeedsUnlessMissing(call: Promise<void>): Promise<boolean> {
  return call.then(
    () => true,
    (error: unknown) => {
      if (hasCode(error, 'ENOENT')) return false;
      throw error;
    },
  );
}
