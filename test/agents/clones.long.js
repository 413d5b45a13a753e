import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CONTRACT } from '../support/contract.js';
import { range } from '../support/until.js';
import { useWorld } from '../support/world.js';

const world = useWorld({ agent: false });

for (const [language, command] of Object.entries(CONTRACT)) {
  test(`16 forks of a warm ${language} agent draw different numbers from each generator`, async () => {
    await world.client.create(language, { command });
    await world.ask(language, { order: 'draw' });
    await world.client.snapshot(language, { name: language });
    const draws = [];
    for (const number of range(16)) {
      const vm = `${language}-${number}`;
      draws.push((await world.ask(vm, { order: 'draw' }, { snapshot: language })).result);
      await world.client.delete(vm);
    }
    for (const index of draws[0].keys())
      assert.equal(new Set(draws.map((drawn) => drawn[index])).size, 16, `generator ${index}`);
  });
}
