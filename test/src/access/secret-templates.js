import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';

/** Gives a model host the secrets "key" and "other". */
export function giveSecrets(world) {
  const source = { command: ['echo', 'the-value-of-a-secret'], templates: ['*'] };
  return writeFile(join(world.host.dataDir, 'secrets.yaml'), JSON.stringify({ key: source, other: source }));
}

/** Adds a version of a template that is the default one with these options. */
export async function addTemplate(world, name, options = {}) {
  const [{ digest, recipe, options: plain }] = (await world.bus.templates.get('default')).value.versions;
  return world.bus.templates.addVersion(name, { digest, recipe, options: { ...plain, ...options } });
}
