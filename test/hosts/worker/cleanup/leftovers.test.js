// What is deleted, or never was, leaves nothing that should not be there.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { range, until } from '../../../support/until.js';
import { startFleet } from '../../../support/model-fleet.js';

async function recordsWith({ bus }, text) {
  const subjects = [];
  for (const bucket of ['vms', 'snapshots', 'templates', 'timers'])
    for await (const { subject, data } of new Stream(bus, `KV_torpor_${bucket}`).each('>'))
      if (Buffer.from(data).includes(text)) subjects.push(subject);
  return subjects;
}

test('a name that never had a VM keeps no record, and can still be used', async (t) => {
  const world = await startFleet(t, {}, {});
  await world.client.create('real');
  await Promise.all(
    range(40).flatMap((number) => [
      assert.rejects(world.ask(`ghost-${number % 20}`), { code: 'not_found' }),
      assert.rejects(world.client.evict(`typo-${number}`), { code: 'not_found' }),
    ]),
  );
  await until('only one record is left', async () => (await world.bus.vms.names()).join() === 'real');
  assert.equal((await world.client.listLetters()).length, 40);
  assert.deepEqual(await world.ask('ghost-1', 'count', { id: 'own', template: 'default' }), ['own']);
});

test('no record keeps the options of a deleted VM, snapshot or template', async (t) => {
  const world = await startFleet(t);
  const { client } = world;
  const options = {
    env: { PRIVATE_NAME: 'PRIVATE' },
    command: ['run', 'PRIVATE'],
    labels: { of: 'PRIVATE' },
  };
  const [base] = (await world.bus.templates.get('default')).value.versions;
  await world.bus.templates.addVersion('bot', {
    digest: base.digest,
    recipe: base.recipe,
    options: { ...base.options, ...options },
  });
  await client.create('a', options);
  await client.snapshot('a', { name: 'kept' });
  await client.snapshot('a', { name: 'brief', ttl: '1s' });
  await until('one has expired', async () => (await client.listSnapshots()).length === 1);
  assert.ok((await recordsWith(world, 'PRIVATE')).length >= 3);

  await client.delete('a');
  await client.deleteSnapshot('kept');
  await client.deleteTemplate('bot');
  assert.deepEqual(await recordsWith(world, 'PRIVATE'), []);
});

test('a fork that was asked for before its snapshot was deleted still gets its options', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a', { labels: { from: 'a' } });
  await world.client.snapshot('a', { name: 'once' });
  const { reached, release } = await world.host.holdAt('claim:recorded', 'b');
  await world.post('vm.create', { vm: 'b', snapshot: 'once' }, 'fork');
  await reached;
  await world.client.deleteSnapshot('once');
  release();
  assert.deepEqual((await world.outcome('result.b.fork')).vm.labels, { from: 'a' });
  await assert.rejects(world.client.create('c', { snapshot: 'once' }), { code: 'not_found' });
});

test('a snapshot whose forks never come is deleted an hour later', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  await world.client.snapshot('a', { name: 'orphan', forks: ['never'] });
  const [alarm] = await until('its alarm is set', async () => {
    const found = await new Stream(world.bus, 'TORPOR_ALARMS').last('torpor.alarm._snapshot');
    return found && [JSON.parse(Buffer.from(found.data).toString())];
  });
  const { value, revision } = await world.bus.snapshots.get('orphan');
  assert.equal(alarm.atMs - Date.parse(value.createdAt), 3_600_000);

  // As it will be by then.
  await world.bus.snapshots.put('orphan', { ...value, createdAt: new Date(0).toISOString() }, revision);
  await world.bus.js.publish('torpor.alarm._snapshot', JSON.stringify({ ...alarm, atMs: 0 }));
  await until('it is deleted', async () => (await world.client.listSnapshots()).length === 0);
});
