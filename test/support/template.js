// Unpacking the default template takes seconds, so the tests do it once and link it into each host.
// The tests of the command line start from empty folders, as a user does.
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { chooseDrivers } from '#dist/hosts/drivers/choose.js';
import { cached } from '#dist/hosts/image/cache.js';
import { readLocal } from '#dist/hosts/snapshots/cache/local.js';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { download } from '#dist/hosts/snapshots/stores/download.js';
import { HostDatabase } from '#dist/hosts/worker/database/host-database.js';
import { newToken } from '#dist/hosts/worker/machines/guest.js';
import { bakeTemplate } from '#dist/hosts/worker/templates/bake.js';
import { DEFAULT_MAX_MEMORY_MIB } from '#dist/hosts/worker/templates/boot.js';
import { makeFolder, removeFolder } from './folders.js';

/** The driver that the tests' VMs run on. */
export const DRIVER = process.env.TORPOR_TEST_DRIVER === 'firecracker' ? 'firecracker' : 'qemu';

export async function probeDriver(folder, cpu = undefined) {
  return (await chooseDrivers(DRIVER, { folder, cpu })).drivers[0];
}

let prepared;

export function prepareTemplate(progress = () => {}, signal = new AbortController().signal) {
  return (prepared ??= bake(progress, signal));
}

async function bake(progress, signal) {
  const scratch = await makeFolder();
  try {
    const machineFolder = join(scratch, newToken());
    const baking = {
      driver: await probeDriver(scratch),
      maxMemoryMib: DEFAULT_MAX_MEMORY_MIB,
      machineFolder,
      progress,
      signal,
    };
    const { digest, store, folder } = await bakeTemplate(baking);
    const unpacked = await cached('test-template', digest, (built) => download(digest, store, built));
    return { digest, packed: folder, unpacked };
  } finally {
    await stopBulkThreads();
    await removeFolder(scratch);
  }
}

export async function placeTemplate(cache) {
  const { digest, unpacked } = await prepareTemplate();
  await link(unpacked, join(cache, digest));
  return readLocal(join(cache, digest), digest);
}

export async function seedTemplate(dataDir, store) {
  await seedCache(dataDir);
  await link(join((await prepareTemplate()).packed, 'chunks'), join(store, 'chunks'));
}

export async function seedCache(dataDir) {
  const { digest } = await placeTemplate(join(dataDir, 'cache'));
  const journal = new HostDatabase(join(dataDir, 'journal.sqlite'));
  journal.hold('_template', digest);
  journal.close();
}

/** Copies instead, where the two are on different file systems. */
export async function link(from, to) {
  await mkdir(to, { recursive: true });
  const copy = (...flags) => execa('cp', ['--archive', '--update', ...flags, `${from}/.`, to]);
  await copy('--link').catch(() => copy());
}
