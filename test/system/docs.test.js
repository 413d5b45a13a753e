import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';

const inRepository = (path) => new URL(`../../${path}`, import.meta.url);
const pathsIn = (page) =>
  readFileSync(inRepository(page), 'utf8').match(/(?<=`)(schemas|src|hosts|test|scripts)\/[\w./-]*(?=`)/g);
const foldersIn = (parent) =>
  readdirSync(inRepository(parent), { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => `${parent}/${name}/`);

test('every file and folder that the developer docs name exists', () => {
  const named = ['docs/architecture.md', 'docs/development.md'].flatMap(pathsIn);
  assert.deepEqual(
    named.filter((path) => !existsSync(inRepository(path))),
    [],
  );
});

test('the architecture page names every main folder', () => {
  const named = pathsIn('docs/architecture.md');
  const folders = ['schemas', 'src', 'src/bus', 'hosts', 'hosts/worker', 'hosts/worker/vm'].flatMap(
    foldersIn,
  );
  assert.deepEqual(
    folders.filter((folder) => !named.includes(folder)),
    [],
  );
});
