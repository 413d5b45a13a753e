import { test } from 'node:test';
import { useWorld } from '../../../support/world.js';
import { assertArrivesWhole, HOOKED } from './agent.js';

const world = useWorld({ agent: HOOKED });

test('a webhook of 25 MiB reaches its agent whole', async (t) => {
  await assertArrivesWhole(t, world, 25 * 2 ** 20);
});
