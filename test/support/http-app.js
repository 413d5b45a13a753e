import { cp, readFile, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { parse, stringify } from 'yaml';

const EXAMPLE = fileURLToPath(new URL('../../examples/http-app', import.meta.url));

/**
 * Builds examples/http-app as the template "http-app". The test has no registry, so this repository's Express is
 * copied in where the example runs `npm install`.
 */
export async function buildHttpApp(world) {
  const folder = join(world.folder, 'http-app');
  await cp(EXAMPLE, folder, { recursive: true });
  await build({
    entryPoints: [createRequire(import.meta.url).resolve('express')],
    outfile: join(folder, 'node_modules/express/index.js'),
    bundle: true,
    platform: 'node',
    logLevel: 'error',
  });
  const file = parse(await readFile(join(folder, 'torpor.yaml'), 'utf8'));
  const files = { ...file.files, node_modules: '/app/node_modules' };
  await writeFile(join(folder, 'torpor.yaml'), stringify({ ...file, files, setup: undefined }));
  return world.client.buildTemplate(folder);
}
