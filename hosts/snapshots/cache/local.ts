// A snapshot on a host's own disk: a folder with the manifest, and uncompressed files that have the chunks' bytes. No
// file changes once it is written, so snapshots share files by hard links. Each file is stamped when its bytes are
// known to be right, and is hashed again only if it has lost the stamp.
import { link, readFile, rename, stat, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { hasCode } from '../../../schemas/errors.js';
import { parseStored } from '../../../schemas/parsing/parse.js';
import { cloneFile, hash } from '../extents/bulk.js';
import { allOrFirstError } from '../extents/concurrency.js';
import { isStamped, remove, stamp, sync, unstamp } from '../extents/files.js';
import { joinMoves, type Layer } from '../extents/layers.js';
import type { Place } from '../format/chunks.js';
import {
  type Chunk,
  DamageError,
  decodeManifest,
  type Manifest,
  type PartName,
  partsOf,
} from '../format/manifest.js';
import { type Entry, LAYERED_PARTS, type LayeredPart, Layout, LAYOUT_FILE, movesOf } from './layout.js';

export const MANIFEST_FILE = 'manifest.json';

export interface LocalSnapshot {
  digest: string;
  manifest: Manifest;
  /** Undefined in format 1. */
  layout: Layout | undefined;
  folder: string;
}

export interface LocalChunk {
  chunk: Chunk;
  entry: Entry;
}

/** A large VM has thousands of chunks, and a wake must not go through them again. Files are named without a folder. */
const knownLayers = new WeakMap<Layout | Manifest, Partial<Record<LayeredPart, Layer[]>>>();

export function localChunks({ manifest, layout }: LocalSnapshot, name: PartName): LocalChunk[] {
  const entries = name === 'memory' || name === 'disk' ? layout?.[name] : undefined;
  const chunks = manifest.parts[name]?.chunks ?? [];
  return chunks.map((chunk, index) => ({ chunk, entry: entries?.[index] ?? { file: name } }));
}

export function placeOf(folder: string, { chunk, entry }: LocalChunk): Place {
  return { file: join(folder, entry.file), ranges: entry.ranges ?? chunk.extents };
}

export function byFile(chunks: LocalChunk[]): Map<string, LocalChunk[]> {
  const files = new Map<string, LocalChunk[]>(chunks.map(({ entry }) => [entry.file, []]));
  for (const each of chunks) files.get(each.entry.file)?.push(each);
  return files;
}

/** What the snapshot adds to its template, newest layer first. A template adds nothing to itself. */
export function layersOf(snapshot: LocalSnapshot, name: LayeredPart): Layer[] {
  const { folder, manifest, layout = manifest } = snapshot;
  if (manifest.base === null) return [];
  const known = knownLayers.get(layout) ?? {};
  knownLayers.set(layout, known);
  known[name] ??= [...byFile(localChunks(snapshot, name))].reverse().map(([file, chunks]) => ({
    file,
    moves: joinMoves(chunks.flatMap(({ chunk, entry }) => movesOf(chunk, entry))),
  }));
  return known[name].map(({ file, moves }) => ({ file: join(folder, file), moves }));
}

/** The names of all the snapshot's files. */
export function fileNamesOf({ manifest, layout }: LocalSnapshot): string[] {
  if (!layout) return [...Object.keys(manifest.parts), MANIFEST_FILE];
  const layers = new Set(LAYERED_PARTS.flatMap((name) => layout[name].map(({ file }) => file)));
  return [...layers, 'devices', LAYOUT_FILE, MANIFEST_FILE];
}

/** Writes the manifest and the layout, and makes them and the folder's entries durable. */
export async function writeDescription(folder: string, manifest: Uint8Array, layout?: Layout): Promise<void> {
  const files = { [MANIFEST_FILE]: manifest, ...(layout && { [LAYOUT_FILE]: JSON.stringify(layout) }) };
  const paths = Object.keys(files).map((name) => join(folder, name));
  await allOrFirstError(
    Object.entries(files).map(([name, data]) => writeFile(join(folder, name), data, { mode: 0o600 })),
  );
  await allOrFirstError([...paths.map(stampAndSync), sync(folder)]);
}

/** Only for a file that is not in use yet, because after a power cut the stamp may be on disk without the data. */
export async function stampAndSync(file: string): Promise<void> {
  await stamp(file);
  await sync(file);
}

/** Checks only the manifest against its digest. */
export async function readLocal(folder: string, digest: string): Promise<LocalSnapshot> {
  const read = (name: string, what: string): Promise<Buffer> =>
    damagedIfMissing(digest, what, () => readFile(join(folder, name)));
  const manifest = decodeManifest(digest, await read(MANIFEST_FILE, 'manifest'));
  if (manifest.format === 1) return { digest, folder, manifest, layout: undefined };
  const bytes = await read(LAYOUT_FILE, 'layout');
  const layout = parseStored(Layout, bytes, `layout of snapshot ${digest}`, 'snapshot_damaged');
  return { digest, folder, manifest, layout };
}

/** Hard-links all of the snapshot's files into `folder`, which must be empty. */
export async function linkInto(folder: string, snapshot: LocalSnapshot): Promise<LocalSnapshot> {
  const names = fileNamesOf(snapshot);
  await allOrFirstError(names.map((name) => link(join(snapshot.folder, name), join(folder, name))));
  return { ...snapshot, folder };
}

/** True if every file exists, and none has been written since it was verified. */
export function isUnmodified(snapshot: LocalSnapshot): boolean {
  return fileNamesOf(snapshot).every((name) => isStamped(join(snapshot.folder, name)));
}

/** Checks every byte against the manifest, or every byte of one part. */
export async function verify(snapshot: LocalSnapshot, only?: PartName): Promise<void> {
  const { digest, folder, manifest, layout } = snapshot;
  for (const [name, { bytes }] of partsOf(manifest, only)) {
    const isWholeFile = !layout || name === 'devices';
    if (isWholeFile && (await damagedIfMissing(digest, name, () => stat(join(folder, name)))).size !== bytes)
      throw new DamageError(digest, `its ${name} file on the host has the wrong size`);
    await verifyChunks(snapshot, name, localChunks(snapshot, name));
  }
}

/** Gives false if the check finds damage. Other errors, such as a full disk, say nothing about that and are thrown. */
export function isSound(check: Promise<unknown>): Promise<boolean> {
  return check.then(
    () => true,
    (error: unknown) => {
      if (!hasCode(error, 'snapshot_damaged')) throw error;
      return false;
    },
  );
}

/** A file that fails loses its stamp, so no snapshot that shares it is trusted any longer. */
export async function verifyChunks(
  { digest, folder }: LocalSnapshot,
  name: PartName,
  chunks: LocalChunk[],
): Promise<void> {
  for (const [file, own] of byFile(chunks)) {
    const groups = own.map((each) => placeOf(folder, each).ranges);
    const found = await damagedIfMissing(digest, name, () =>
      hash(join(folder, file), groups).catch(async (error: unknown) => {
        throw hasCode(error, 'EIO') ? await markDamaged(digest, name, join(folder, file)) : error;
      }),
    );
    if (own.some(({ chunk }, index) => chunk.digest !== found[index]))
      throw await markDamaged(digest, name, join(folder, file));
  }
}

export async function markDamaged(digest: string, name: PartName, file: string): Promise<DamageError> {
  await unstamp(file);
  return new DamageError(digest, `its ${name} file on the host fails its checksum`);
}

/** Verifies the snapshot if any of its files has lost its stamp, and then stamps them again. */
export async function verifyIfModified(snapshot: LocalSnapshot): Promise<void> {
  const files = fileNamesOf(snapshot).map((name) => join(snapshot.folder, name));
  const modified = files.filter((file) => !isStamped(file));
  if (modified.length === 0) return;
  await verify(snapshot);
  for (const file of modified) {
    const { nlink } = await damagedIfMissing(snapshot.digest, basename(file), () => stat(file));
    // Another snapshot may use bytes of a shared layer that this one has not checked, so this one gets its own copy.
    await (snapshot.layout && nlink > 1 ? replaceWithStampedCopy(file) : stamp(file));
  }
}

async function replaceWithStampedCopy(file: string): Promise<void> {
  const partial = `${file}.partial`;
  try {
    await cloneFile(file, partial);
    await stampAndSync(partial);
    await rename(partial, file);
  } finally {
    await remove(partial);
  }
}

function damagedIfMissing<T>(digest: string, name: string, read: () => Promise<T>): Promise<T> {
  return read().catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'EOF', 'EIO')) throw error;
    throw new DamageError(digest, `its ${name} file on the host is missing or unreadable`);
  });
}
