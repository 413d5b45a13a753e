// Boots from a snapshot's disk alone. Its memory then has nothing in common with the template's, so the booted
// machine is stored as a template of this VM's own, and restored like any other. It runs this host's kernel and guest
// programs, whichever the snapshot had.
import { link, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { DEFAULT_TEMPLATE } from '../../../../schemas/values/names.js';
import type { Origin } from '../../../../src/lifecycle/origin.js';
import type { LocalSnapshot } from '../../../snapshots/cache/local.js';
import { sealFiles } from '../../../snapshots/cache/seal.js';
import { applyLayers, cloneFile } from '../../../snapshots/extents/bulk.js';
import { remove } from '../../../snapshots/extents/files.js';
import type { PartName } from '../../../snapshots/format/manifest.js';
import { newToken } from '../../machines/guest.js';
import { requirementsOf } from '../../machines/machines.js';
import type { Services } from '../../services.js';
import { TEMPLATE_HOLDER } from '../../snapshots/snapshots.js';
import { bootAndCapture } from '../../templates/boot.js';
import { findTemplate } from '../../templates/origins.js';
import type { BusWith } from '../actor-services.js';

export type BootDeps = Pick<Services, 'defaultVersion' | 'machines' | 'snapshots' | 'stopping'> &
  BusWith<'templates'>;

/** Gives a stored snapshot that has the files of `from`, and nothing of its memory. */
export async function bootToSnapshot(deps: BootDeps, name: string, from: Origin): Promise<Origin> {
  const digest = await bootFromDisk(deps, name, from).catch(async (error: unknown) => {
    throw await deps.machines.explain(error);
  });
  return { ...from, name: undefined, digest, template: { ...from.template, digest }, holdsNoSecrets: true };
}

/** Returns the digest of the new template, which is in the store. */
async function bootFromDisk(deps: BootDeps, name: string, from: Origin): Promise<string> {
  const { machines, snapshots, stopping } = deps;
  const template = await snapshots.template(name, from.template.digest);
  // A later Torpor may lay its disks out in another way.
  machines.assertProtocolSupported(requirementsOf(template));
  // Every host has its default template, even one that cannot build an image.
  const current = await snapshots.template(
    TEMPLATE_HOLDER,
    (await findTemplate(deps, DEFAULT_TEMPLATE)).digest,
  );
  const { shape } = template.manifest;
  const guest = { ...current.manifest.guest, maxMemoryMib: template.manifest.guest.maxMemoryMib };
  const { digest } = await snapshots.add(name, async (folder) => {
    const scratch = join(folder, 'scratch');
    const disk = join(scratch, 'merged');
    await mkdir(scratch);
    await cloneFile(join(template.folder, 'disk'), disk);
    if (from.digest !== template.digest)
      await applyLayers(await snapshots.fetchDisk(name, from.digest, scratch), disk);
    const take = async (part: PartName, source: LocalSnapshot): Promise<string> => {
      await link(join(source.folder, part), join(folder, part));
      return join(folder, part);
    };
    const image = {
      kernel: await take('kernel', current),
      initramfs: await take('initramfs', current),
      system: await take('system', current),
      root: await take('root', template),
      disk,
    };
    const { driver } = machines;
    const boot = { driver, folder: machines.folderOf(newToken()), shape, image, signal: stopping };
    const { description, contents } = await bootAndCapture(boot, folder);
    await remove(scratch);
    const { kernel, initramfs, system } = current.manifest.parts;
    const allParts = { kernel, initramfs, system, root: template.manifest.parts.root, ...contents };
    return sealFiles(folder, { ...description, guest }, allParts);
  });
  await snapshots.upload(digest);
  return digest;
}
