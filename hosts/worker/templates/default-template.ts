import { hasCode } from '../../../schemas/errors.js';
import { DEFAULT_TEMPLATE } from '../../../schemas/values/names.js';
import { DEFAULT_OPTIONS, type Options } from '../../../schemas/values/options.js';
import { remove } from '../../snapshots/extents/files.js';
import { digestOf } from '../../image/cache.js';
import { bakeTemplate, type BakeOptions, templateRecipe } from './bake.js';
import { newToken } from '../machines/guest.js';
import type { Networks } from '../machines/networks.js';
import type { Services } from '../services.js';
import { TEMPLATE_HOLDER } from '../snapshots/snapshots.js';

type DefaultTemplateDeps = Pick<Services, 'bus' | 'log' | 'machines' | 'networks' | 'snapshots' | 'stopping'>;

/**
 * Makes sure that this host's version of the default template is stored and cached, and returns its number. A version
 * is added when this host would bake a different one, as after an upgrade. VMs keep the version that they were
 * created from.
 */
export async function ensureDefaultTemplate(
  deps: DefaultTemplateDeps,
  settings: Pick<BakeOptions, 'maxMemoryMib' | 'progress'>,
): Promise<number> {
  const { bus, log, machines, networks, snapshots, stopping } = deps;
  const machineFolder = machines.folderOf(newToken());
  const bakeOptions = { ...settings, driver: machines.driver, machineFolder, signal: stopping };
  const options = defaultOptions(networks, settings.maxMemoryMib);
  const recipe = digestOf(await templateRecipe(bakeOptions), options);
  const keepCached = ({ digest, version }: { digest: string; version: number }): number => {
    snapshots.keepOnly(TEMPLATE_HOLDER, [digest]);
    return version;
  };
  for (;;) {
    const record = await bus.templates.get(DEFAULT_TEMPLATE);
    const versions = record?.value.versions ?? [];
    const matching = versions.findLast((version) => version.recipe === recipe);
    if (matching) {
      try {
        await snapshots.template(TEMPLATE_HOLDER, matching.digest);
        return keepCached(matching);
      } catch (error) {
        if (!hasCode(error, 'snapshot_damaged')) throw error;
        log.warn({ err: error }, 'The default template cannot be read from the store, and is made again.');
      }
    }

    const digest = await importBaked(deps, bakeOptions);
    if (digest === matching?.digest) return keepCached(matching);
    const version = { version: (versions.at(-1)?.version ?? 0) + 1, digest, recipe, options };
    const base = { ...record?.value, format: 1 as const, name: DEFAULT_TEMPLATE };
    const value = { ...base, versions: [...versions, version] };
    // If another host was quicker, the next round may take its version.
    if ((await bus.templates.put(DEFAULT_TEMPLATE, value, record?.revision ?? 0)) !== undefined)
      return keepCached(version);
  }
}

/** The options that a template starts with. They allow no network if this host cannot enforce a policy. */
export function defaultOptions({ obstacle }: Pick<Networks, 'obstacle'>, maxMemoryMib: number): Options {
  return {
    ...DEFAULT_OPTIONS,
    memoryMib: Math.min(DEFAULT_OPTIONS.memoryMib, maxMemoryMib),
    network: obstacle === undefined ? DEFAULT_OPTIONS.network : 'none',
  };
}

/** Copies the baked template into the store. If the baked copy is damaged, it is baked once more. */
async function importBaked({ snapshots }: DefaultTemplateDeps, bakeOptions: BakeOptions): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const { digest, store, folder } = await bakeTemplate(bakeOptions);
    bakeOptions.progress('Adding the default template to the store');
    try {
      await snapshots.importTemplate(digest, store);
      return digest;
    } catch (error) {
      if (attempt > 1 || !hasCode(error, 'snapshot_damaged')) throw error;
      await remove(folder);
    }
  }
}
