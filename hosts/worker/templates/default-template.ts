import { hasCode } from '../../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../../schemas/values/names.js';
import { DEFAULT_OPTIONS, type Options } from '../../../schemas/values/options.js';
import { templateTable } from '../../../src/bus/storage/table.js';
import { remove } from '../../snapshots/extents/files.js';
import { digestOf } from '../../image/cache.js';
import { bakeTemplate, type Baking, templateRecipe } from './bake.js';
import { newToken } from '../machines/guest.js';
import type { Services } from '../services.js';
import { TEMPLATE_HOLDER } from '../snapshots/snapshots.js';

type Needs = Pick<Services, 'bus' | 'log' | 'machines' | 'networks' | 'snapshots' | 'stopping'>;

/**
 * Has this host's version of the default template in the store and on its disk, and returns the version's number.
 * A new one is added when this host would bake a different one, as after an upgrade. VMs keep the version that they
 * were created from.
 */
export async function ensureDefaultTemplate(
  services: Needs,
  settings: Pick<Baking, 'maxMemoryMib' | 'progress'>,
): Promise<number> {
  const { bus, log, machines, networks, snapshots, stopping } = services;
  const baking = {
    ...settings,
    driver: machines.driver,
    machineFolder: machines.folderOf(newToken()),
    signal: stopping,
  };
  const options: Options = {
    ...DEFAULT_OPTIONS,
    memoryMib: Math.min(DEFAULT_OPTIONS.memoryMib, settings.maxMemoryMib),
    network: networks.obstacle === undefined ? DEFAULT_OPTIONS.network : 'none',
  };
  const recipe = digestOf(await templateRecipe(baking), options);
  const templates = templateTable(bus);
  const use = ({ digest, version }: { digest: string; version: number }): number => {
    snapshots.keepOnly(TEMPLATE_HOLDER, [digest]);
    return version;
  };
  for (;;) {
    const record = await templates.get(DEFAULT_TEMPLATE);
    const versions = record?.value.versions ?? [];
    const own = versions.findLast((version) => version.recipe === recipe);
    if (own) {
      try {
        await snapshots.template(TEMPLATE_HOLDER, own.digest);
        return use(own);
      } catch (error) {
        if (!hasCode(error, 'snapshot_damaged')) throw error;
        log.warn({ err: error }, 'The default template cannot be read from the store, and is made again.');
      }
    }

    const digest = await importBaked(services, baking);
    if (digest === own?.digest) return use(own);
    const version = { version: (versions.at(-1)?.version ?? 0) + 1, digest, recipe, options };
    const value = {
      ...record?.value,
      format: 1 as const,
      name: DEFAULT_TEMPLATE,
      versions: [...versions, version],
    };
    // If another host was quicker, the next round may take its version.
    if ((await templates.put(DEFAULT_TEMPLATE, value, record?.revision ?? 0)) !== undefined)
      return use(version);
  }
}

async function importBaked({ snapshots }: Needs, baking: Baking): Promise<string> {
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
