// How far a token that is not an admin may change a VM's network. A gateway names it in the field `caller`.
import assert from 'node:assert/strict';
import { networkInterfaces } from 'node:os';
import { test } from 'node:test';
import { DEFAULT_OPTIONS } from '#dist/schemas/values/options.js';
import {
  assertMayRestore,
  assertMaySet,
  narrowerOf,
  withoutGuarded,
} from '#dist/src/lifecycle/admission/network-policy.js';
import { startFleet } from '../../support/model-fleet.js';

const FORBIDDEN = { code: 'forbidden' };

function maySet(given, network, guarded = []) {
  try {
    assertMaySet({ options: { ...DEFAULT_OPTIONS, network: given } }, 'a', network, guarded);
    return true;
  } catch (error) {
    assert.equal(error.code, 'forbidden');
    return false;
  }
}

test('policies are compared by the addresses that they open', () => {
  for (const [given, network, expected] of [
    ['none', [], true],
    ['none', ['dns'], false],
    ['none', ['10.0.0.0/8'], false],
    ['public', ['dns', '203.0.113.7', '0.0.0.0/0'], true],
    ['public', ['169.254.0.0/16'], false],
    ['public', ['168.63.129.16'], false],
    [['0.0.0.0/0'], 'public', false],
    [['0.0.0.0/0', 'dns'], 'public', true],
    [['0.0.0.0/0'], ['10.1.0.0/16'], false],
    [['8.0.0.0/6'], ['10.0.0.0/8'], false],
    [['10.0.0.0/8'], ['10.1.2.3', '10.2.0.0/16'], true],
    [['10.0.0.0/9', '10.128.0.0/9'], ['10.0.0.0/8'], true],
    [['10.0.0.0/9', '10.192.0.0/10'], ['10.0.0.0/8'], false],
  ])
    assert.equal(maySet(given, network), expected, JSON.stringify({ given, network }));
  assert.deepEqual(narrowerOf(['public', '10.1.0.0/16'], ['dns', '10.0.0.0/8']), ['10.1.0.0/16', 'dns']);
  assert.equal(narrowerOf(['10.1.0.0/16'], 'public'), 'none');
});

test("a token cannot open the host's own address by naming it, on this host or a later one", () => {
  const guarded = ['10.1.2.3/32', '203.0.113.7'];
  assert.equal(maySet(['10.0.0.0/8'], ['10.1.2.3/32'], guarded), false);
  assert.equal(maySet('public', ['203.0.113.7'], guarded), false);
  assert.equal(maySet(['10.1.2.3', 'dns'], ['10.1.2.3/32'], guarded), true);
  const named = ['dns', '10.1.2.3', '10.1.2.4'];
  assert.deepEqual(withoutGuarded(named, ['dns', '10.0.0.0/8'], guarded), ['dns', '10.1.2.4']);
});

test('a token cannot move a state to a wider network by a rollback or a promotion', () => {
  const under = (network, facts) => ({ uid: 'vm', options: { ...DEFAULT_OPTIONS, network }, ...facts });
  const narrowing = { by: 'a', from: 'public', granted: 'public' };
  for (const [vm, origin] of [
    [under('public'), under('none', { takenFrom: 'other' })],
    [under('none', { narrowing }), under('none', { takenFrom: 'other' })],
    [under('none'), under('public')],
  ])
    assert.throws(() => assertMayRestore(vm, origin, 'a'), FORBIDDEN);
  assertMayRestore(under('public'), under('none', { takenFrom: 'other', narrowing }), 'a');
  assertMayRestore(under('none'), under('public', { takenFrom: 'other' }), 'a');
  assertMayRestore(under('public'), under('none', { takenFrom: 'vm' }), 'a');
});

test('a token widens only what it narrowed itself', async (t) => {
  const world = await startFleet(t);
  const { client } = world;
  const record = await world.bus.templates.get('default');
  const { digest, recipe } = record.value.versions[0];
  for (const [name, network] of Object.entries({ open: 'public', closed: 'none' }))
    await world.bus.templates.addVersion(name, { digest, recipe, options: { ...DEFAULT_OPTIONS, network } });
  const set = async (vm, network, caller) => (await client.update(vm, { network, caller })).network;

  await t.test('in an update', async () => {
    const created = await client.create('vm', { template: 'open', network: ['dns'], caller: 'a' });
    assert.equal((await client.create('vm', { template: 'open', network: ['dns'] })).uid, created.uid);
    await assert.rejects(set('vm', ['10.0.0.0/8'], 'a'), {
      message:
        'The token a may not open "10.0.0.0/8", because the network policy that it was given is "public". Stay within that policy, or ask an admin to widen it.',
    });
    await assert.rejects(set('vm', 'public', 'b'), FORBIDDEN);
    assert.equal(await set('vm', 'public', 'a'), 'public');
    await set('vm', ['dns'], 'a');
    await set('vm', 'none', 'b');
    await assert.rejects(set('vm', 'public', 'b'), FORBIDDEN);
    await assert.rejects(set('vm', ['dns'], 'a'), FORBIDDEN);
    assert.deepEqual(await set('vm', ['dns'], 'b'), ['dns']);
  });

  await t.test('not once the operator has set the same policy', async () => {
    await set('vm', 'none', 'b');
    await set('vm', 'none');
    await assert.rejects(set('vm', ['dns'], 'b'), FORBIDDEN);
    await set('vm', 'none', 'b');
    await assert.rejects(set('vm', ['dns'], 'b'), FORBIDDEN);
  });

  await t.test('not by way of a template or a fork', async () => {
    await client.snapshot('vm', { name: 'narrowed' });
    for (const origin of [
      { template: 'closed' },
      { snapshot: 'narrowed' },
      { snapshot: 'narrowed', filesOnly: true },
    ])
      await assert.rejects(client.create('new', { ...origin, network: 'public', caller: 'a' }), FORBIDDEN);
    await client.create('fork', { snapshot: 'narrowed', caller: 'a' });
    await assert.rejects(set('fork', 'public', 'a'), FORBIDDEN);
  });

  await t.test('not by way of an upgrade', async () => {
    await client.create('old', { template: 'closed', caller: 'a' });
    await assert.rejects(client.update('old', { template: 'open', caller: 'a' }), FORBIDDEN);
    const { nextTemplate } = await client.update('old', { template: 'open', network: 'none', caller: 'a' });
    assert.equal(nextTemplate.name, 'open');
    await assert.rejects(set('old', 'public', 'a'), FORBIDDEN);
  });

  await t.test("not by naming one of the host's addresses", async () => {
    await client.create('wide', {
      template: 'open',
      network: ['public', '10.0.0.0/8', '172.16.0.0/12', '192.168.0.0/16'],
    });
    const own = Object.values(networkInterfaces())
      .flat()
      .filter(({ family, internal }) => family === 'IPv4' && !internal);
    t.diagnostic(`The host has ${own.length} addresses beside its loopback.`);
    for (const { address } of own) await assert.rejects(set('wide', [address], 'a'), FORBIDDEN);
  });
});
