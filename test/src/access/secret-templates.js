import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { templateTable } from '#dist/src/bus/storage/table.js';
import { addVersion } from '#dist/src/bus/repositories/templates.js';

/** Gives a model host the secrets "key" and "other". */
export function giveSecrets(world) {
  const source = { command: ['echo', 'the-value-of-a-secret'], templates: ['*'] };
  return writeFile(join(world.host.dataDir, 'secrets.yaml'), JSON.stringify({ key: source, other: source }));
}

/** Adds a version of a template that is the default one with these options. */
export async function addTemplate(world, name, options = {}) {
  const [{ digest, recipe, options: plain }] = (await templateTable(world.bus).get('default')).value.versions;
  return addVersion(world.bus, name, { digest, recipe, options: { ...plain, ...options } });
}
