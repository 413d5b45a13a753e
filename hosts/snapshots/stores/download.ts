// Brings a snapshot from a store to a host's disk, and checks each chunk on the way.
import { link } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type Entry, isUsable, LAYERED_PARTS, type LayeredPart, placeInNewFile } from '../cache/layout.js';
import { localChunks, type LocalSnapshot, placeOf, stampAndSync, writeDescription } from '../cache/local.js';
import { allOrFirstError } from '../extents/concurrency.js';
import { createSparse } from '../extents/files.js';
import { DamageError, type Manifest, type PartName, partsOf } from '../format/manifest.js';
import type { Store } from './store.js';
import { fetchChunk, fetchManifest, forEachChunk } from './transfer.js';

interface DownloadOptions {
  only?: PartName;
  /** Lets the caller supply whole parts itself, such as by hard links. It returns their names. */
  provide?: (manifest: Manifest) => Promise<PartName[]>;
  /** Gives an unmodified snapshot on this host that has some of the chunks. Its files are linked for those. */
  relativeOf?: (manifest: Manifest) => LocalSnapshot | undefined;
}

export async function download(
  digest: string,
  store: Store,
  folder: string,
  { only, provide, relativeOf }: DownloadOptions = {},
): Promise<LocalSnapshot> {
  const { manifest, bytes } = await fetchManifest(digest, store);
  const snapshot: LocalSnapshot = { digest, manifest, layout: undefined, folder };
  /** The files that are in the folder already, with all the bytes that they are to have. */
  const present = new Set<string>(await provide?.(manifest));
  if (manifest.format === 2) {
    const relative = relativeOf?.(manifest);
    snapshot.layout = { format: 1, memory: [], disk: [] };
    for (const name of LAYERED_PARTS) snapshot.layout[name] = await layOut(snapshot, name, relative, present);
  }

  const missing = partsOf(manifest, only);
  const chunks = missing
    .flatMap(([name]) => localChunks(snapshot, name))
    .filter(({ entry }) => !present.has(entry.file));
  const sizes = new Map<string, number>(chunks.map(({ entry }) => [entry.file, 0]));
  // A part that is one whole file has its size even where it ends in a hole, or has no chunk.
  for (const [name, part] of missing)
    if (snapshot.layout ? name === 'devices' : !present.has(name)) sizes.set(name, part.bytes);
  for (const [name, size] of sizes) await createSparse(join(folder, name), size);
  await forEachChunk(store, 'down', chunks, async (each) => {
    const fault = await fetchChunk(store, each.chunk, placeOf(folder, each));
    if (fault !== undefined) throw new DamageError(digest, fault);
  });
  await allOrFirstError([...sizes.keys()].map((name) => stampAndSync(join(folder, name))));
  await writeDescription(folder, bytes, snapshot.layout);
  return snapshot;
}

/** Gives each chunk of a part its entry, links the files of `relative` that it uses, and adds them to `linked`. */
async function layOut(
  { manifest, folder }: LocalSnapshot,
  name: LayeredPart,
  relative: LocalSnapshot | undefined,
  linked: Set<string>,
): Promise<Entry[]> {
  const atHand = new Map(
    (relative ? localChunks(relative, name) : []).map((each) => [keyOf(each.chunk), each]),
  );
  const placeAnew = placeInNewFile(name, manifest.parts[name]);
  const entries: Entry[] = [];
  for (const chunk of manifest.parts[name].chunks) {
    const found = atHand.get(keyOf(chunk));
    const isSame = found && isDeepStrictEqual(found.chunk.extents, chunk.extents);
    const entry = isSame && isUsable(name, chunk, found.entry) ? found.entry : undefined;
    if (relative && entry && !linked.has(entry.file)) {
      // If the relative has just been removed, the chunk is downloaded.
      const linking = link(join(relative.folder, entry.file), join(folder, entry.file));
      if (
        await linking.then(
          () => true,
          () => false,
        )
      )
        linked.add(entry.file);
    }
    entries.push(entry && linked.has(entry.file) ? entry : placeAnew(chunk));
  }
  return entries;
}

/** Equal bytes can be at several offsets. */
function keyOf({ digest, extents }: { digest: string; extents: number[][] }): string {
  return `${digest} ${extents[0]?.[0] ?? 0}`;
}
