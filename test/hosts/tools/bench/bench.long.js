import assert from 'node:assert/strict';
import { readdir } from 'node:fs/promises';
import { test } from 'node:test';
import { MEASURES } from '#dist/hosts/tools/bench/measures.js';
import { torporIn } from '../../../support/cli.js';
import { folderFor, machinesIn } from '../../../support/folders.js';

test('the benchmark takes every measure, and leaves nothing', async (t) => {
  const folder = await folderFor(t);
  const args = ['bench', '--runs', '1', '--cycles', '2', '--json'];
  const { exitCode, stdout, stderr } = await torporIn(folder, args, { env: { TMPDIR: folder } });
  assert.equal(exitCode, 0, stderr + stdout);
  const { measures } = JSON.parse(stdout);
  assert.deepEqual(
    measures.filter(({ p50 }) => p50 > 0).map(({ id }) => id),
    Object.keys(MEASURES),
  );
  assert.deepEqual([await machinesIn(folder), await readdir(folder)], [[], []]);
});
