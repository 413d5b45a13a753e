import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startFleet } from '../fleet/model-fleet.js';
import { folderFor } from '../support/folders.js';
import { mcpFor } from './mcp-client.js';

test('an MCP client creates, rolls back, forks, promotes and deletes its own VMs, and no others', async (t) => {
  const world = await startFleet(t, { lease: '30s' });
  const { use, refused } = await mcpFor(t, { NATS_URL: world.url }, '--vms', 'my-*');
  const ask = async (vm, id) => JSON.parse((await use('send', { vm, message: 'hello', id })).reply);
  await world.client.create('other');
  await world.client.snapshot('other', { name: 'theirs' });

  const vm = 'my-vm';
  await use('create_vm', { vm });
  await ask(vm, 'one');
  await use('snapshot', { vm, name: 'before' });
  await ask(vm, 'two');
  await use('rollback', { vm, snapshot: 'before' });
  assert.deepEqual(
    (await use('list_snapshots')).snapshots.map(({ name }) => name),
    ['before'],
  );
  await use('delete_snapshot', { snapshot: 'before' });
  const { forks } = await use('fork', { vm, count: 2 });
  await ask(forks[1].name, 'three');
  await use('promote', { vm: forks[1].name });
  assert.deepEqual(await ask(vm, 'four'), ['one', 'three', 'four']);

  await refused('delete_vm', { vm: 'other' }, /^forbidden: /);
  await refused('fork', { vm, names: ['yours'] }, /^forbidden: /);
  for (const [name, input] of [
    ['rollback', { vm }],
    ['create_vm', { vm: 'my-2' }],
    ['delete_snapshot', {}],
  ])
    await refused(name, { ...input, snapshot: 'theirs' }, /^not_found: /);
  await use('delete_vm', { vm });
  assert.deepEqual((await use('list_vms')).vms, []);
});

test('with no bus it still starts, and a tool says what to do', async (t) => {
  const { refused } = await mcpFor(t, { TORPOR_HOME: await folderFor(t) });
  await refused('list_vms', {}, /^bus_unavailable: .*torpor up/);
});
