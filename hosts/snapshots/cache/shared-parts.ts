// Templates that were built on one image have the same root disk, system disk, kernel and initramfs, which are three
// quarters of a template. No machine writes to those, so the templates in a cache share one file for each, by hard links.
import { link, lstat, readdir, realpath, rename, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Digest } from '../../../schemas/values/names.js';
import { applyLayers, nonZeroPages } from '../extents/bulk.js';
import { createSparse, remove, sync } from '../extents/files.js';
import { toMoves } from '../extents/layers.js';
import { isUnmodified, type LocalSnapshot, readLocal, stampAndSync } from './local.js';
import type { Manifest, PartName } from '../format/manifest.js';

export const IMAGE_PARTS = ['kernel', 'initramfs', 'system', 'root'] as const;

/** The templates in a cache whose files have not been modified. */
export async function templatesIn(root: string): Promise<LocalSnapshot[]> {
  const found: LocalSnapshot[] = [];
  for (const digest of (await readdir(root)).filter((name) => Digest.safeParse(name).success)) {
    const folder = join(root, digest);
    try {
      // Only a template has a root disk, and a stat is quicker than reading every manifest.
      await stat(join(folder, 'root'));
      const template = await readLocal(folder, digest);
      if (isUnmodified(template)) found.push(template);
    } catch {
      // The entry is not a template, is damaged, or has just been removed.
    }
  }
  return found;
}

/** Links into `folder` each part of the image that one of `templates` has too, and returns their names. */
export async function linkSharedParts(
  manifest: Manifest,
  folder: string,
  templates: LocalSnapshot[],
): Promise<PartName[]> {
  const linked: PartName[] = [];
  for (const name of IMAGE_PARTS) {
    const part = manifest.parts[name];
    const donor = part && templates.find((other) => isDeepStrictEqual(other.manifest.parts[name], part));
    if (!donor) continue;
    const source = join(donor.folder, name);
    const file = join(folder, name);
    try {
      // A rename between two links to one file would leave both.
      if ((await inodeOf(source)) !== (await inodeOf(file))) {
        await link(source, `${file}.shared`);
        await rename(`${file}.shared`, file);
      }
      linked.push(name);
    } catch {
      // The other template has just been removed, or the file system has no links. The new template keeps its file.
    }
  }
  return linked;
}

/** A new template has symbolic links to its image's files. This replaces each with a hard link or a copy. */
export async function replaceImageSymlinks(added: LocalSnapshot, templates: LocalSnapshot[]): Promise<void> {
  const { manifest, folder } = added;
  await linkSharedParts(manifest, folder, templates);
  for (const file of IMAGE_PARTS.map((name) => join(folder, name))) {
    if (!(await lstat(file)).isSymbolicLink()) continue;
    const source = await realpath(file);
    await remove(file);
    await createSparse(file, (await stat(source)).size);
    await applyLayers([{ file: source, moves: toMoves(await nonZeroPages(source)) }], file);
    await stampAndSync(file);
  }
  await sync(folder);
}

async function inodeOf(file: string): Promise<bigint | undefined> {
  return (await lstat(file, { bigint: true }).catch(() => undefined))?.ino;
}
