import assert from 'node:assert/strict';
import { test } from 'node:test';
import { until } from '../../../support/until.js';
import { startFleet } from '../../../support/model-fleet.js';

test('a VM that goes quiet is stored, and those checkpoints push out none of its earlier snapshots', async (t) => {
  const world = await startFleet(t);
  await world.client.create('careless', { checkpoint: 'never' });
  await world.client.create('steady');
  await world.ask('careless');
  const asleep = [];
  for (const id of ['m1', 'm2']) {
    await world.ask('steady', 'count', { id });
    asleep.unshift((await world.sleep('steady')).snapshots.stored);
  }
  for (const id of ['m3', 'm4', 'm5']) {
    const { stored } = (await world.client.get('steady')).snapshots;
    await world.ask('steady', 'count', { id });
    await until('it is stored', async () => (await world.client.get('steady')).snapshots.stored !== stored);
  }
  const { earlier } = await world.sleep('steady');
  assert.deepEqual(
    earlier.map(({ digest }) => digest),
    asleep,
  );
  assert.deepEqual(await world.events('careless', 'snapshot.taken'), []);
});
