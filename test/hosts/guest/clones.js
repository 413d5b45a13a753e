import assert from 'node:assert/strict';
import pLimit from 'p-limit';
import { range } from '../../support/until.js';

/** Makes `count` VMs from `origin`, two at a time, and gives what `draw` finds in each. */
export function drawInClones(world, origin, count, draw) {
  const inTurn = pLimit(2);
  const drawIn = async (number) => {
    const vm = `${origin.snapshot ?? origin.template}-${number}`;
    await world.client.create(vm, origin);
    const drawn = await draw(vm);
    await world.client.delete(vm);
    return drawn;
  };
  return Promise.all(range(count).map((number) => inTurn(drawIn, number)));
}

/** No two draws have a `fresh` value in common, and all have the same `seeded` ones. */
export function assertFresh(draws, who) {
  const shared = Object.keys(draws[0].fresh ?? {}).filter(
    (name) => new Set(draws.map(({ fresh }) => fresh[name])).size < draws.length,
  );
  assert.deepEqual(shared, [], `Clones of ${who} share values of: ${shared.join(', ')}`);
  for (const { seeded } of draws) assert.deepEqual(seeded, draws[0].seeded, who);
}
