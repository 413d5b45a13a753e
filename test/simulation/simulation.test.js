import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { SLOW } from '../support/slow.js';
import { PLANTS } from './plants.js';

const SEEDS = 1000;

async function simulate(...args) {
  const { stdout, stderr } = await execa(
    process.execPath,
    [fileURLToPath(new URL('run.js', import.meta.url)), ...args],
    { reject: false },
  );
  assert.ok(stdout, stderr);
  return JSON.parse(stdout);
}

test(`the six promises hold for ${SEEDS} seeds`, async (t) => {
  const { seeds, seed, messages, faults, failure } = await simulate(`--count=${SEEDS}`);
  assert.equal(
    failure,
    undefined,
    `${JSON.stringify(failure)}. Replay it: npm run simulate -- --seed ${seed} --trace`,
  );
  assert.equal(seeds, SEEDS);
  t.diagnostic(`${messages} messages and ${faults} faults`);
});

test('a planted bug is found, and its seed replays alone, byte for byte', async () => {
  const plant = '--plant=no epoch check';
  const found = await simulate(plant, `--count=${SEEDS}`);
  const { history, failure } = await simulate(plant, `--seed=${found.seed}`);
  assert.equal(failure?.checker, PLANTS['no epoch check'][0]);
  assert.deepEqual([history, failure], [found.history, found.failure]);
});

for (const [plant, [checker]] of Object.entries(PLANTS)) {
  test(`the planted bug "${plant}" is found`, SLOW, async () => {
    const { failure } = await simulate(`--plant=${plant}`, `--count=${SEEDS}`);
    assert.equal(failure?.checker, checker, failure?.message);
  });
}
