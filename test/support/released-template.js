// The default template as the release makes it, with the release's guest.
import { join } from 'node:path';
import { execa } from 'execa';
import { newToken } from '#dist/hosts/worker/machines/guest.js';
import { DEFAULT_MAX_MEMORY_MIB } from '#dist/hosts/worker/templates/boot.js';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import { buildRelease } from '../system/upgrade/release.js';
import { DRIVER, link } from './template.js';

const BAKE = `
import { chooseDrivers } from './dist/hosts/drivers/choose.js';
import { bakeTemplate } from './dist/hosts/worker/bake.js';
const [name, machineFolder, scratch] = process.argv.slice(1);
const [driver] = (await chooseDrivers(name, { folder: scratch })).drivers;
const { signal } = new AbortController();
const baking = { driver, machineFolder, maxMemoryMib: ${DEFAULT_MAX_MEMORY_MIB}, progress() {}, signal };
console.log(JSON.stringify(await bakeTemplate(baking), ['digest', 'folder']));
process.exit();`;

/** Adds it to the world's store and bus, and returns its name. */
export async function addReleasedTemplate(world) {
  const args = ['--input-type=module', '-e', BAKE, DRIVER, join(world.folder, newToken()), world.folder];
  const { stdout } = await execa(process.execPath, args, { cwd: await buildRelease() });
  const { digest, folder } = JSON.parse(stdout);
  for (const part of ['chunks', 'manifests']) await link(join(folder, part), join(world.store, part));
  await world.bus.templates.addVersion('released', { digest, recipe: digest, options: DEFAULT_OPTIONS });
  return 'released';
}
