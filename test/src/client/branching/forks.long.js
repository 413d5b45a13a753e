import assert from 'node:assert/strict';
import { test } from 'node:test';
import { range } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { costOfForks, forkChain, HELD_MIB, WRITTEN_MIB } from './forks.js';

const world = useWorld();

test("16 forks share their snapshot's memory and disk", async () => {
  const { pssMib, diskMib } = await costOfForks(world, 16);
  assert.ok(pssMib < HELD_MIB * 0.75, `each further child takes ${pssMib} MiB of memory`);
  assert.ok(diskMib < WRITTEN_MIB / 10, `each further child takes ${diskMib} MiB of disk`);
});

test('forks of forks go 50 deep, and the last has what each level did', async () => {
  await forkChain(world, 50);
  const { count, notes } = await world.ask('level-50', 'notes');
  assert.deepEqual([count, notes], [51, range(50).map(String)]);
  const depthOf = ({ forks }) => Math.max(0, ...forks.map((fork) => 1 + depthOf(fork)));
  assert.deepEqual((await world.client.vm('level-50').tree()).map(depthOf), [51], 'the first is a fork too');
});
