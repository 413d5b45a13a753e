import assert from 'node:assert/strict';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { torporIn } from '../../../support/cli.js';
import { isSpareFolder } from '../../../support/folders.js';
import { range, until } from '../../../support/until.js';
import { modelHost, startFleet, VM_MIB } from '../../../support/model-fleet.js';

const unplaced = (world, vm) =>
  until(`${vm} says why it waits`, () =>
    world.client.get(vm).then(
      (found) => found.unplaced,
      () => undefined,
    ),
  );
const FIRST = [['Torpor-Template', 'default']];

test('when memory is short the longest idle VM is evicted, and with none idle a message waits and says why', async (t) => {
  const world = await startFleet(t, { memoryMib: 2 * VM_MIB });
  for (const vm of ['old', 'new', 'third']) await world.ask(vm, 'count', { template: 'default' });
  assert.equal((await world.history('old')).at(-1), 'vm.evicted pressure');
  assert.equal((await world.client.get('new')).state, 'running');

  await world.client.update('new', { keepalive: 'never' });
  await world.post('vm.inbox.third', 'hang', 'slow');
  await assert.rejects(world.client.update('new', { memoryMib: 1024 }), { code: 'no_room' });
  // A spare VMM lets a host load a VM before waking it. This host is full, so it must not start a third machine.
  const machines = join(world.host.dataDir, 'machines');
  await until('a spare is ready', async () =>
    (await readdir(machines)).some((name) => isSpareFolder(join(machines, name))),
  );
  await world.asleep('old');
  await world.post('vm.inbox.old', 'count', 'waiting');
  assert.equal((await unplaced(world, 'old')).code, 'no_room');
  assert.match(
    (await torporIn(world.folder, ['vm', 'show', 'old', '--url', world.url])).stdout,
    /unplaced\tNo host has 372 MiB/,
  );
  await world.post('vm.inbox.doomed', 'count', 'never', FIRST);
  await unplaced(world, 'doomed');
  assert.equal((await world.client.create('queued')).unplaced.code, 'no_room');
  await world.post('vm.restore', { vm: 'queued' }, 'wake');
  for (const vm of ['doomed', 'queued']) await world.client.delete(vm, { wait: '30s' });
  assert.equal((await world.outcome('result.queued.wake')).error.code, 'no_room');

  await world.client.cancel('third');
  assert.equal((await world.outcome('vm.reply.old.waiting')).length, 2);
  assert.deepEqual(
    [(await world.client.get('old')).unplaced, (await world.host.peaks()).machines],
    [null, 2],
  );
});

test('a full host passes VMs on, also to a host that has just joined, and each wakes where it slept', async (t) => {
  // With this lease, hosts poll each other's records once a minute, so the test ends before a poll finds a new host.
  const world = await startFleet(t, ...range(3).map(() => ({ memoryMib: 2 * VM_MIB, lease: '5m' })));
  const vms = range(6).map((number) => `vm-${number}`);
  await Promise.all(vms.map((vm) => world.client.create(vm, { keepalive: 'never' })));
  const places = await Promise.all(vms.map((vm) => world.hostOf(vm)));
  assert.deepEqual(
    world.hosts.map((host) => places.filter((place) => place === host).length),
    [2, 2, 2],
  );
  for (const round of range(3)) {
    await Promise.all(vms.map((vm) => world.sleep(vm)));
    for (const vm of vms) assert.equal((await world.ask(vm)).length, round);
    assert.deepEqual(await Promise.all(vms.map((vm) => world.hostOf(vm))), places);
  }
});

test('50 messages and 5 restores at once, on two hosts, give one generation and 50 replies in order', async (t) => {
  const world = await startFleet(t, {}, {});
  await world.client.create('wanted');
  await world.sleep('wanted');
  const ids = range(50).map((number) => `m${number}`);
  await Promise.all([
    ...ids.map((id) => world.post('vm.inbox.wanted', 'count', id)),
    ...range(5).map(() => world.client.restore('wanted')),
  ]);
  assert.deepEqual(await world.outcome('vm.reply.wanted.m50'), ids);
  assert.equal((await world.client.get('wanted')).generation.counter, 2);
});

test('a VM goes only to a host with its labels, and waits until there is one', async (t) => {
  const world = await startFleet(t, { label: { zone: 'a' } });
  await assert.rejects(world.client.create('picky', { hostLabels: { zone: 'b' } }), {
    code: 'no_host',
    message: /labels "zone=b"/,
  });
  await world.client.create('picky', { hostLabels: { zone: 'a' } });
  await world.sleep('picky');
  await world.client.update('picky', { hostLabels: { zone: 'b' } });
  const answered = world.ask('picky');
  assert.equal((await unplaced(world, 'picky')).code, 'no_host');
  const other = await world.addHost(
    modelHost({ label: { zone: 'b', more: 'yes' }, model: { cpuFeatures: ['avx512'] } }),
  );
  await answered;
  for (const vm of ['a', 'b', 'c', 'd'])
    assert.equal((await world.client.create(vm, { hostLabels: { zone: 'b' } })).host, other.id);
  assert.equal(await world.hostOf('picky'), other);
  for (const vm of ['e', 'f', 'g', 'h'])
    assert.equal((await world.client.create(vm, { hostLabels: { zone: 'a' } })).host, world.host.id);
});

test('a snapshot that needs a CPU feature is refused by name, and placed elsewhere', async (t) => {
  const rich = { model: { cpuFeatures: ['avx512'] } };
  const world = await startFleet(t, rich);
  await world.ask('needy', 'count', { template: 'default' });
  await world.addHost(modelHost());
  await world.host.stop();
  const answered = world.ask('needy');
  assert.match((await unplaced(world, 'needy')).message, /CPU lacks avx512/);
  await assert.rejects(world.client.restore('needy'), { code: 'incompatible' });
  const able = await world.addHost(modelHost(rich));
  assert.deepEqual([(await answered).length, await world.hostOf('needy')], [2, able]);
});

test('a host restores few VMs at once, and keeps its cache to its limit', async (t) => {
  const world = await startFleet(t, { maxRestores: 1, cacheMib: 0 });
  const vms = range(8).map((number) => `vm-${number}`);
  const askAll = () => Promise.all(vms.map((vm) => world.ask(vm, 'count', { template: 'default' })));
  await askAll();
  await Promise.all(vms.map((vm) => world.sleep(vm)));
  await until(
    'only the template is cached',
    async () => (await readdir(join(world.host.dataDir, 'cache'))).length === 1,
  );
  assert.deepEqual(
    (await askAll()).map((seen) => seen.length),
    vms.map(() => 2),
  );
  assert.equal((await world.host.peaks()).restores, 1);
});
