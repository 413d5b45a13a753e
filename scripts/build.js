// Compiles the source into dist/, and adds the files that a guest image is made from.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
rmSync('dist', { recursive: true, force: true });
execFileSync(process.execPath, [fileURLToPath(import.meta.resolve('typescript/lib/tsc.js'))], {
  stdio: 'inherit',
});

await build({
  entryPoints: ['hosts/guest/supervisor/main.ts'],
  outfile: 'dist/hosts/guest/supervisor.cjs',
  bundle: true,
  platform: 'node',
  target: 'node20',
  // Without comments, the bundle does not name the folders it was built from, and is the same everywhere.
  minifyWhitespace: true,
  logLevel: 'warning',
});
for (const path of ['hosts/guest/init', 'hosts/image/collect.sh'])
  cpSync(path, `dist/${path}`, { recursive: true });
chmodSync('dist/src/cli/main.js', 0o755);
