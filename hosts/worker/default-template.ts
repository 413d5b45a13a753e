import { hasCode } from '../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../schemas/names.js';
import { DEFAULT_OPTIONS } from '../../schemas/options.js';
import { templateTable } from '../../src/bus/table.js';
import { remove } from '../extents/files.js';
import { bakeTemplate, type Baking, templateRecipe } from './bake.js';
import { newToken } from './guest.js';
import type { Services } from './services.js';

/**
 * Has the default template in the store and on this host's disk. It gets a new version when this host would
 * bake a different one, as after an upgrade. VMs keep the version that they were created from.
 */
export async function ensureDefaultTemplate(
  services: Services,
  settings: Pick<Baking, 'maxMemoryMib' | 'progress'>,
): Promise<void> {
  const { bus, log, machines, snapshots, stopping } = services;
  const baking = {
    ...settings,
    driver: machines.driver,
    machineFolder: machines.folderOf(newToken()),
    signal: stopping,
  };
  const recipe = await templateRecipe(baking);
  const templates = templateTable(bus);
  for (;;) {
    const record = await templates.get(DEFAULT_TEMPLATE);
    const versions = record?.value.versions ?? [];
    const latest = versions.at(-1);
    if (latest?.recipe === recipe) {
      try {
        await snapshots.template(latest.digest);
        return;
      } catch (error) {
        if (!hasCode(error, 'snapshot_damaged')) throw error;
        log.warn({ err: error }, 'The default template cannot be read from the store, and is made again.');
      }
    }

    const digest = await importBaked(services, baking);
    if (digest === latest?.digest) return;
    const options = {
      ...DEFAULT_OPTIONS,
      memoryMib: Math.min(DEFAULT_OPTIONS.memoryMib, settings.maxMemoryMib),
    };
    const version = { version: (latest?.version ?? 0) + 1, digest, recipe, options };
    const value = { format: 1 as const, name: DEFAULT_TEMPLATE, versions: [...versions, version] };
    // If another host was quicker, the next round takes its version.
    if ((await templates.put(DEFAULT_TEMPLATE, value, record?.revision ?? 0)) !== undefined) return;
  }
}

async function importBaked({ snapshots }: Services, baking: Baking): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const { digest, store, folder } = await bakeTemplate(baking);
    baking.progress('Adding the default template to the store');
    try {
      await snapshots.importTemplate(digest, store);
      return digest;
    } catch (error) {
      if (attempt > 1 || !hasCode(error, 'snapshot_damaged')) throw error;
      await remove(folder);
    }
  }
}
