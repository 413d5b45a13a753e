import assert from 'node:assert/strict';
import { test } from 'node:test';
import { freeFamilyIfGone } from '#dist/hosts/worker/cleanup/family.js';
import { range, until } from '../../../support/until.js';
import { startFamily } from './model-family.js';

const indexed = async ({ bus }) => (await bus.jsm.streams.info('TORPOR_FORKS')).state.messages;

async function addFamilyEffect({ bus, client }, name) {
  const { uid } = await client.get(name);
  const table = bus.effects.of({ uid }, 'family');
  const effect = { key: 'mail', scope: 'family', state: 'done', idempotencyKey: 'a'.repeat(32), vm: name };
  await table.put(
    'a'.repeat(32),
    { format: 1, ...effect, claim: null, updatedAt: new Date().toISOString() },
    0,
  );
  return async () => (await table.names()).length;
}

test('forks that are deleted at the same moment leave no entry and no snapshot of theirs', async (t) => {
  const { world, client, main, vm, snapshots } = await startFamily(t, {}, {});
  await client.snapshot('main', { name: 'mine' });
  for (const round of range(3)) {
    await client.create(`own-${round}`, { snapshot: 'mine' });
    await main.fork({ names: ['a', 'b'] });
    await vm('a').fork({ names: ['a1', 'a2'] });
    await vm('a1').fork({ names: ['a11'] });
    await Promise.all(['a', 'a1', 'a11', 'a2', 'b', `own-${round}`].map((name) => client.delete(name)));
    assert.deepEqual([await indexed(world), await snapshots()], [0, ['mine']]);
  }
});

test("a fork's snapshot waits for siblings that are yet to be created, but not for one that was refused", async (t) => {
  const { client, main, snapshots } = await startFamily(t);
  await client.snapshot('main', { name: 'shared', forks: ['early', 'late'] });
  for (const name of ['early', 'late']) {
    await client.create(name, { snapshot: 'shared', id: 'shared' });
    await client.delete(name);
  }
  assert.deepEqual(await snapshots(), []);

  await client.create('taken');
  await main.fork({ names: ['a', 'taken'] });
  await client.delete('a');
  await main.fork({ names: ['taken'] });
  assert.deepEqual(await snapshots(), []);
});

test('what a delete frees is freed also if the worker dies first', async (t) => {
  const { world, client, main, snapshots } = await startFamily(t);
  const effects = await addFamilyEffect(world, 'main');
  await main.fork({ names: ['a'] });
  await client.delete('main');
  assert.equal(await effects(), 1);
  const { died } = await world.host.killAt('delete:recorded', 'a');
  const deleted = client.delete('a');
  await died;
  await world.host.start();
  await deleted;
  assert.deepEqual([await indexed(world), await snapshots(), await effects()], [0, [], 0]);
});

test("a family's effects stay until its last VM and its last snapshot are gone", async (t) => {
  const { world, client, main, vm } = await startFamily(t);
  const effects = await addFamilyEffect(world, 'main');
  await main.fork({ names: ['a'] });
  await vm('a').fork({ names: ['a1'] });
  await client.snapshot('a1', { name: 'last' });
  const free = async () => freeFamilyIfGone(world.bus, (await world.bus.snapshots.get('last')).value);
  for (const name of ['a', 'a1']) await client.delete(name);
  await client.deleteSnapshot('last');
  await free();
  assert.equal(await effects(), 1, 'the VM that it began with lives');

  await client.snapshot('main', { name: 'last' });
  await client.delete('main');
  assert.equal(await effects(), 1, 'the snapshot can still be forked');
  await client.deleteSnapshot('last');
  await until('they are freed', async () => (await effects()) === 0);
});

test("a deleted VM's record has none of its options, nor those of its kept snapshots", async (t) => {
  const { world, client } = await startFamily(t);
  const options = { command: ['hunter-1'], cwd: '/hunter', env: { HUNTER: 'x' }, labels: { hunter: 'x' } };
  await client.update('main', options);
  await client.snapshot('main', { name: 'start' });
  await client.restore('main', { snapshot: 'start' });
  await client.delete('main');
  assert.doesNotMatch(JSON.stringify(await world.bus.vms.get('main')), /hunter/i);
});
