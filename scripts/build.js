// Compiles the source into dist/, and adds the files that a guest image and the console are made from.
// Nothing here checks types: the linter does. `npm run build` also writes the declarations.
import { chmodSync, cpSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
rmSync('dist', { recursive: true, force: true });

const page = 'src/gateway/console/page';
await build({
  entryPoints: ['schemas', 'src', 'hosts']
    .flatMap((root) => readdirSync(root, { recursive: true }).map((path) => join(root, path)))
    .filter((path) => path.endsWith('.ts') && !path.startsWith(join(page))),
  outbase: '.',
  outdir: 'dist',
  platform: 'node',
  format: 'esm',
  target: 'node20',
  logLevel: 'warning',
});

const bundle = (entry, outfile, more = {}) =>
  build({
    entryPoints: [entry],
    outfile,
    bundle: true,
    platform: 'node',
    target: 'node20',
    logLevel: 'warning',
    ...more,
  });
const libraries = 'dist/hosts/guest/libraries';
// Node 20 cannot require a module, and can import a script. Node 18 is for images with their own.
await bundle('hosts/guest/sdk/node/index.ts', `${libraries}/node/agent.cjs`, { target: 'node18' });
await bundle('hosts/guest/startup/node/preload.ts', `${libraries}/startup/preload.cjs`, {
  target: 'node12',
  minifyWhitespace: true,
  supported: { 'node-colon-prefix-require': false },
});
writeFileSync(
  `${libraries}/node/package.json`,
  JSON.stringify({ name: 'torpor', exports: { './agent': './agent.cjs' } }),
);
cpSync('hosts/guest/sdk/python', `${libraries}/python`, { recursive: true });
for (const name of ['python', 'sudo.env'])
  cpSync(`hosts/guest/startup/${name}`, `${libraries}/startup/${name}`, { recursive: true });
await bundle(`${page}/main.ts`, `dist/${page}/main.js`, {
  platform: 'browser',
  format: 'esm',
  target: 'es2023',
  minify: true,
});
for (const file of ['index.html', 'style.css', 'icon.svg']) cpSync(`${page}/${file}`, `dist/${page}/${file}`);
for (const path of [
  'hosts/guest/init',
  'hosts/guest/random',
  'hosts/image/collect.sh',
  'hosts/drivers/qemu/map-pages.c',
  'hosts/tools/bench/floors/relay.c',
])
  cpSync(path, `dist/${path}`, { recursive: true });
chmodSync('dist/src/cli/main.js', 0o755);
