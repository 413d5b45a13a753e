// Makes ("bakes") a template: boots an image, prepares the guest, and captures it.
import { mkdir, readFile, stat, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PROTOCOL_VERSION } from '../../../schemas/guest/protocol.js';
import { Digest } from '../../../schemas/values/names.js';
import type { Driver } from '../../drivers/driver.js';
import { kernelLineOn } from '../../drivers/kernel-line.js';
import { cached, digestOf } from '../../image/cache.js';
import { ensureImage, imageRecipe } from '../../image/image.js';
import type { LocalSnapshot } from '../../snapshots/cache/local.js';
import { sealFiles } from '../../snapshots/cache/seal.js';
import { IMAGE_PARTS } from '../../snapshots/cache/shared-parts.js';
import { hash, nonZeroPages } from '../../snapshots/extents/bulk.js';
import { DirectoryStore } from '../../snapshots/stores/directory-store.js';
import type { Store } from '../../snapshots/stores/store.js';
import { upload } from '../../snapshots/stores/upload.js';
import type { Guest } from '../machines/guest.js';
import { bootAndCapture, type BootOptions, shapeFor } from './boot.js';
import { pollWhilePreparing } from './preparing.js';
import { WARM_UP_RECIPE, warmUp } from './warm-up.js';

export interface BakeOptions {
  driver: Driver;
  maxMemoryMib: number;
  /** The VMM's folder. A host passes one that it sweeps, so that a crash leaves no process behind. */
  machineFolder: string;
  progress: (text: string) => void;
  signal: AbortSignal;
}

type BakedTemplate = { digest: string; store: Store; folder: string };

/** A digest of all the inputs that decide what the default template contains. */
export async function templateRecipe(options: Pick<BakeOptions, 'driver' | 'maxMemoryMib'>): Promise<string> {
  const { platform } = options.driver;
  const shape = shapeFor(options.maxMemoryMib);
  return digestOf(await imageRecipe(), platform, kernelLineOn(platform), shape, WARM_UP_RECIPE);
}

/** Returns the default template from a small store in the user's cache. The first call builds and boots the image. */
export async function bakeTemplate(options: BakeOptions): Promise<BakedTemplate> {
  const recipe = await templateRecipe(options);
  const folder = await cached('template', recipe, (built, scratch) => bake(options, built, scratch));
  const digest = Digest.parse(await readFile(join(folder, 'digest'), 'utf8'));
  return { digest, store: await DirectoryStore.open(folder), folder };
}

async function bake(options: BakeOptions, built: string, scratch: string): Promise<void> {
  const { driver, maxMemoryMib, machineFolder, progress, signal } = options;
  const image = await ensureImage(progress, signal);
  const shape = shapeFor(maxMemoryMib);
  const folder = join(scratch, 'snapshot');
  await mkdir(folder);

  progress('Booting the default template (once)');
  const boot = { driver, folder: machineFolder, shape, image, signal };
  const snapshot = await makeTemplate(boot, maxMemoryMib, folder, async (guest) => {
    progress('Warming it up');
    pollWhilePreparing(guest);
    await warmUp(guest, 'debian');
    progress('Capturing it');
  });
  progress('Compressing it');
  await upload(snapshot, await DirectoryStore.open(built));
  await writeFile(join(built, 'digest'), snapshot.digest);
}

/** Boots the image, lets `prepare` work on it, and leaves a template in `folder`. The image's parts are symbolic links there. */
export async function makeTemplate(
  boot: BootOptions,
  maxMemoryMib: number,
  folder: string,
  prepare: (guest: Guest) => Promise<void>,
): Promise<LocalSnapshot> {
  const { image } = boot;
  const { description, contents } = await bootAndCapture(boot, folder, prepare);

  // With the image's parts, a host needs only the store to restore the template or to boot one of its disks.
  for (const name of IMAGE_PARTS) await symlink(image[name], join(folder, name));
  // Only the pages that are not all zeros are stored.
  for (const name of ['system', 'root'] as const) contents[name] = await nonZeroPages(image[name]);

  const [kernel = ''] = await hash(image.kernel, [[[0, (await stat(image.kernel)).size]]]);
  const metadata = { ...description, guest: { protocol: PROTOCOL_VERSION, kernel, maxMemoryMib } };
  return sealFiles(folder, metadata, { ...contents, kernel: 'whole', initramfs: 'whole' });
}
