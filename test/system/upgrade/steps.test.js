// Steps of a migration whose input is easier to make by removing from today's data what the release did not store.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { recordFormerSecrets } from '#dist/src/bus/streams/migrations/0002-former-secrets.js';
import { recordUsedIds } from '#dist/src/bus/streams/migrations/0002-records.js';
import { addTemplate, giveSecrets } from '../../src/access/secret-templates.js';
import { startFleet } from '../../support/model-fleet.js';

test('a secret that a VM dropped before the upgrade still counts as held', async (t) => {
  const world = await startFleet(t);
  const { client, bus } = world;
  await giveSecrets(world);
  await addTemplate(world, 'bot', { secrets: ['key'] });
  await client.create('plain');
  await client.create('had', { template: 'bot' });
  await client.snapshot('had', { name: 'before' });
  await client.create('child', { snapshot: 'before', secrets: ['key', 'other'] });
  await client.update('child', { secrets: ['other'] });
  await client.update('had', { secrets: [] });
  await client.snapshot('had', { name: 'after' });
  await world.host.stop('SIGKILL');
  for (const table of [bus.vms, bus.snapshots])
    for await (const { value, revision } of table.entries()) {
      const holder = value.vm.options ? value.vm : value;
      if (!holder.formerSecrets) continue;
      delete holder.formerSecrets;
      await table.put(value.name, value, revision);
    }

  await recordFormerSecrets(bus);
  const formerOf = async (name) => (await bus.vms.get(name)).value.vm.formerSecrets;
  assert.deepEqual(await Promise.all(['plain', 'had', 'child'].map(formerOf)), [undefined, ['key'], ['key']]);
  assert.deepEqual((await bus.snapshots.get('after')).value.formerSecrets, ['key']);
});

test('an id that was used before the upgrade is remembered when its reply has gone', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  await world.ask('a', 'count', { id: 'once' });
  await world.bus.jsm.streams.purge('TORPOR_IDS');
  await recordUsedIds(world.bus);
  await world.bus.jsm.streams.purge('TORPOR_REPLIES');
  await world.post('vm.inbox.a', 'count', 'once');
  assert.deepEqual(await world.ask('a', 'count', { id: 'next' }), ['once', 'next']);
});
