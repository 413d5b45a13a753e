// The files that a capture writes, on either driver.
import { join } from 'node:path';
import { ZEROS } from '../snapshots/extents/bulk.js';
import { ChangeWriter } from '../snapshots/extents/change-writer.js';
import { createSparse } from '../snapshots/extents/files.js';
import { newLayerName } from '../snapshots/extents/layers.js';
import type { SavedState } from './driver.js';

export const DEVICES_FILE = 'devices';

/** Writes a new layer in `folder`, with what differs from `previous` and from the template's file `base`. */
export function layerWriter(
  folder: string,
  name: 'memory' | 'disk',
  { base, previous, unitBytes }: { base: string; previous: SavedState | undefined; unitBytes?: number },
): ChangeWriter {
  const file = join(folder, newLayerName(name));
  const options = { file, base, previous: previous?.[name] ?? [], isPacked: name === 'memory' };
  return new ChangeWriter(unitBytes === undefined ? options : { ...options, unitBytes });
}

/** Writes the whole, sparse file of a machine that has no template. Add each range to it only once. */
export async function wholeWriter(
  folder: string,
  name: 'memory' | 'disk',
  bytes: number,
): Promise<ChangeWriter> {
  const file = join(folder, name);
  await createSparse(file, bytes);
  return new ChangeWriter({ file, base: ZEROS, previous: [], isPacked: false });
}
