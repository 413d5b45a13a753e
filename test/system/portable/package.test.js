import assert from 'node:assert/strict';
import { readdir, readFile } from 'node:fs/promises';
import { test } from 'node:test';

const ROOT = new URL('../../../', import.meta.url);

test('no package that the client must have compiles anything, or is for one platform', async () => {
  const { packages } = JSON.parse(await readFile(new URL('package-lock.json', ROOT), 'utf8'));
  const needed = Object.entries(packages).filter(
    ([, { dev, optional, devOptional }]) => !dev && !optional && !devOptional,
  );
  assert.ok(needed.some(([path]) => path === 'node_modules/zod'));
  assert.deepEqual(
    needed.filter(([, { hasInstallScript, os, cpu }]) => hasInstallScript || os || cpu).map(([path]) => path),
    [],
  );
});

test('Windows and macOS can check out every file of the project', async () => {
  const folders = ['deploy', 'docs', 'examples', 'hosts', 'schemas', 'scripts', 'src', 'test'];
  const lists = folders.map(async (folder) =>
    (await readdir(new URL(folder, ROOT), { recursive: true })).map((path) => `${folder}/${path}`),
  );
  const paths = (await Promise.all(lists)).flat();
  const barred = /[<>:"\\|?*]|[. ]$|\/(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i;
  assert.deepEqual(
    paths.filter((path) => barred.test(path)),
    [],
  );
  assert.equal(new Set(paths.map((path) => path.toLowerCase())).size, paths.length);
});
