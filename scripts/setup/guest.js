// Fills the user's cache with what a host would otherwise make at its first start. Torpor must be built first.
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { interrupted, step } from './steps.js';

export async function prepareBus() {
  const { provideNatsServer } = await import('#dist/hosts/tools/local/nats-program.js');
  await step('The bus', (report) => provideNatsServer(report, interrupted));
}

export async function prepareDebian() {
  const { ensureDebian } = await import('#dist/hosts/image/image.js');
  await step("The guest's image", (report) => ensureDebian(report, interrupted));
}

export async function prepareTemplate() {
  const { chooseDrivers } = await import('#dist/hosts/drivers/choose.js');
  const { stopBulkThreads } = await import('#dist/hosts/snapshots/extents/bulk.js');
  const { cacheFolder } = await import('#dist/hosts/image/cache.js');
  const { bakeTemplate } = await import('#dist/hosts/worker/templates/bake.js');
  const { DEFAULT_MAX_MEMORY_MIB: maxMemoryMib } = await import('#dist/hosts/worker/templates/boot.js');
  const { newToken } = await import('#dist/hosts/worker/machines/guest.js');
  await mkdir(cacheFolder(), { recursive: true });
  // The cache removes a folder of this name that a crash has left.
  const folder = await mkdtemp(join(cacheFolder(), 'partial-'));
  try {
    const [driver] = (await chooseDrivers('auto', { folder })).drivers;
    const machineFolder = join(folder, newToken());
    await step('The default template', (progress) =>
      bakeTemplate({ driver, maxMemoryMib, machineFolder, progress, signal: interrupted }),
    );
  } finally {
    await stopBulkThreads();
    await rm(folder, { recursive: true, force: true });
  }
}
