import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { AGENT, useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null });
const inRepository = (path) => fileURLToPath(new URL(`../../../../${path}`, import.meta.url));
const node = (...words) =>
  execa(process.execPath, words, { env: { NATS_URL: world.url }, cwd: inRepository('') });

test('the example forks a database and a dev server four times, stops the loop and promotes the fix', async (t) => {
  const { stdout } = await node('examples/race/race.mjs');
  t.diagnostic(stdout);
  assert.equal(stdout.match(/both servers are up, with no start-up/g).length, 4);
  assert.deepEqual(stdout.match(/^Branch \d \w+.*/gm).sort(), [
    'Branch 1 stopped: looping: the same turn 3 times in a row',
    'Branch 2 failed: a command ended with code 1',
    'Branch 3 won',
    'Branch 4 failed: a command ended with code 1',
  ]);
  assert.match(
    stdout,
    /\+select sum\(price \* quantity\) from items;\n1 passed\n.*\nTime saved: -?[\d.]+ s$/,
  );
  assert.deepEqual([await world.client.list(), await world.client.listSnapshots()], [[], []]);
});

test('each recipe in the docs runs as it is written', async () => {
  const page = await readFile(inRepository('docs/branching.md'), 'utf8');
  const recipes = [...page.slice(page.indexOf('## Recipes')).matchAll(/```js\n(.*?)```/gs)].map(
    ([, code]) => code,
  );
  const expected = [/^fixed on try 2$/, /^7\n$/, /^plan 2 won$/, /^build 1 survived$/];
  assert.equal(recipes.length, expected.length);
  for (const [index, recipe] of recipes.entries()) {
    await world.client.create('dev', { command: AGENT });
    const script = `import { connect } from 'torpor'; const torpor = await connect(); const vm = torpor.vm('dev'); ${recipe}; await torpor.close();`;
    assert.match((await node('--input-type=module', '-e', script)).stdout, expected[index]);
    assert.deepEqual(
      (await world.client.list()).map(({ name }) => name),
      ['dev'],
    );
    await world.client.delete('dev');
  }
});
