import assert from 'node:assert/strict';
import { test } from 'node:test';
import { VM_MIB } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';
import { startFamily } from './model-family.js';

const CONFLICT = { code: 'conflict', message: /torpor vm merge .*"force"/ };

test('a promotion is a conflict once the parent has answered, and force keeps what it replaces', async (t) => {
  const { world, client, main, vm, say, names, snapshots } = await startFamily(t);
  await main.fork({ names: ['a', 'b'] });
  for (const id of ['m1', 'm2', 'm3']) await say('main', id);
  await say('a', 'a1');
  const { generation } = await client.get('main');
  await assert.rejects(vm('a').promote(), CONFLICT);
  assert.deepEqual([await names(), (await client.get('main')).generation], [['a', 'b', 'main'], generation]);

  const { replaced, replacedError, kept } = await vm('a').promote({ force: true });
  assert.deepEqual([await names(), await snapshots(), replacedError], [['main'], [], undefined]);
  assert.deepEqual([kept[0].name, kept[0].reason], [replaced, 'promotion']);
  const { data } = (await world.events('main', 'vm.restored')).at(-1);
  assert.deepEqual([data.replaced, data.promoted.vm], [replaced, 'a']);
  assert.deepEqual(await say('main', 'm4'), ['m0', 'a1', 'm4']);

  const back = await client.restore('main', { snapshot: replaced });
  assert.deepEqual(await say('main', 'm5'), ['m0', 'm1', 'm2', 'm3', 'm5']);
  await client.restore('main', { snapshot: back.replaced });
  assert.deepEqual(await say('main', 'm6'), ['m0', 'a1', 'm4', 'm6']);
});

test('sleep, a wake, a repeated id, another fork and a lost host are no change', async (t) => {
  const { world, client, main, vm, say } = await startFamily(t);
  await main.fork({ names: ['a'] });
  await world.sleep('main');
  await client.restore('main');
  await say('main', 'm0');
  await main.fork({ names: ['later'] });
  await client.update('main', { labels: { note: 'new' } });
  await say('a', 'a1');
  await world.sleep('a');
  await world.host.stop('SIGKILL');
  await world.host.start();
  await vm('a').promote();
  assert.deepEqual(await say('main', 'm1'), ['m0', 'a1', 'm1']);
  await assert.rejects(vm('later').promote(), CONFLICT);
});

test('a rollback, a new agent, work in progress and a fork with no mark are conflicts', async (t) => {
  const { world, client, main, vm, say } = await startFamily(t);
  const { snapshot } = await main.fork({ names: ['rolled'] });
  await client.restore('main', { snapshot });
  await assert.rejects(vm('rolled').promote(), CONFLICT);

  await main.fork({ names: ['restarted'] });
  await client.update('main', { command: ['other'] });
  await assert.rejects(vm('restarted').promote(), CONFLICT);

  await main.fork({ names: ['before'] });
  await world.post('vm.inbox.main', 'hang', 'slow');
  await until('the message has begun', async () => {
    return !(await world.bus.vms.get('main')).value.vm.unchangedSince;
  });
  await main.fork({ names: ['during'] });
  await assert.rejects(vm('before').promote(), CONFLICT);
  await client.cancel('main');
  await assert.rejects(vm('during').promote(), CONFLICT);

  // As the first release left the record.
  await say('main', 'm1');
  await main.fork({ names: ['old'] });
  await world.sleep('main');
  const { value, revision } = await world.bus.vms.get('main');
  delete value.vm.unchangedSince;
  await world.bus.vms.put('main', value, revision);
  await assert.rejects(vm('old').promote(), CONFLICT);
});

test('of two siblings promoted at once, the second is a conflict and keeps its work', async (t) => {
  const { world, main, vm, say, names, snapshots } = await startFamily(t, {}, {});
  const { snapshot } = await main.fork({ names: ['a', 'b', 'c'] });
  for (const name of ['a', 'b']) await say(name, `${name}1`);
  const { reached, release } = await (await world.hostOf('main')).holdAt('promote:recorded', 'main');
  const first = vm('a').promote();
  await reached;
  await world.post('vm.promote', { vm: 'main', fork: 'b' }, 'second');
  release();
  await first;
  assert.equal((await world.outcome('result.main.second')).error.code, 'conflict');
  assert.deepEqual([await names(), await snapshots()], [['b', 'main'], [snapshot]]);
  assert.deepEqual(await say('main', 'm1'), ['m0', 'a1', 'm1']);
  await assert.rejects(vm('c').promote(), { code: 'conflict', message: /c has been deleted with its work/ });

  await vm('b').promote({ force: true });
  assert.deepEqual([await say('main', 'm2'), await snapshots()], [['m0', 'b1', 'm2'], []]);
});

test('a plain client promotes, and a repeat of its id does nothing', async (t) => {
  const { world, client, main, vm, say } = await startFamily(t);
  await main.fork({ names: ['a'] });
  await client.create('stranger');
  await world.post('vm.promote', { vm: 'main', fork: 'stranger' }, 'wrong');
  assert.match((await world.outcome('result.main.wrong')).error.message, /stranger is not a fork of main/);
  await world.post('vm.promote', { vm: 'main', fork: 'a' }, 'once');
  const { replaced } = await world.outcome('result.main.once');
  await say('main', 'm1');
  assert.equal((await vm('a').promote({ id: 'once' })).replaced, replaced);
  assert.deepEqual(await say('main', 'm2'), ['m0', 'm1', 'm2']);
});

for (const [label, name] of [
  ['snapshot:named', 'a'],
  ['restore:announced', 'main'],
  ['restore:recorded', 'main'],
  ['promote:recorded', 'main'],
  ['delete:recorded', 'b'],
]) {
  test(`a promotion happens once if the worker dies at ${label}`, async (t) => {
    const { world, main, vm, say, names, snapshots } = await startFamily(t);
    await main.fork({ names: ['a', 'b'] });
    await say('a', 'a1');
    const { died } = await world.host.killAt(label, name);
    const promoted = vm('a').promote();
    await died;
    await world.host.start();
    const { replaced, kept } = await promoted;
    assert.deepEqual([kept.length, kept[0].name], [1, replaced]);
    assert.deepEqual([await names(), await snapshots()], [['main'], []]);
    assert.deepEqual(await say('main', 'm1'), ['m0', 'a1', 'm1']);
  });
}

test("the parent grows to a fork's or a snapshot's memory, or nothing changes", async (t) => {
  const { world, client, main, vm, say, names, snapshots } = await startFamily(t, {
    memoryMib: 3.5 * VM_MIB,
  });
  await client.update('main', { keepalive: 'never' });
  const { snapshot } = await main.fork({ names: ['big'], memoryMib: 700 });
  await client.snapshot('big', { name: 'roomy' });
  const before = await client.get('main');
  await assert.rejects(vm('big').promote(), { code: 'no_room' });
  await assert.rejects(client.restore('main', { snapshot: 'roomy' }), { code: 'no_room' });
  assert.deepEqual(await client.get('main'), before);
  assert.deepEqual(
    [await names(), await snapshots()],
    [
      ['big', 'main'],
      [snapshot, 'roomy'],
    ],
  );

  await world.sleep('big');
  assert.equal((await vm('big').promote()).memoryMib, 700);
  await client.create('small', { memoryMib: 64 });
  await Promise.all([world.sleep('small'), world.sleep('main')]);
  assert.equal((await client.restore('small', { snapshot: 'roomy' })).memoryMib, 700);
  assert.deepEqual(await say('small', 's1'), ['m0', 's1']);
});

test('a race is a conflict if another client writes to the parent, and its winner is kept', async (t) => {
  const { client, main, say, names } = await startFamily(t);
  const race = (id, options) =>
    main.race({
      count: 1,
      run: (branch) => Promise.all([say(branch.name, `branch-${id}`), say('main', `other-${id}`)]),
      score: () => true,
      ...options,
    });
  await assert.rejects(race(1), { code: 'conflict', message: /won, and is kept .*"force"/ });
  assert.equal((await names()).length, 2);
  const { replaced } = await race(2, { force: true, options: { memoryMib: 512 } });
  assert.deepEqual(await say('main', 'm1'), ['m0', 'other-1', 'branch-2', 'm1']);
  assert.equal((await client.get('main')).memoryMib, 512);
  assert.equal((await client.restore('main', { snapshot: replaced })).memoryMib, 256);
  assert.deepEqual(await say('main', 'm2'), ['m0', 'other-1', 'other-2', 'm2']);
});

test('a VM that cannot be captured is still rolled back, and keeps its last snapshot', async (t) => {
  const { world, client, main, vm, say } = await startFamily(t);
  await client.update('main', { checkpoint: 'never' });
  await client.snapshot('main', { name: 'start' });
  await say('main', 'm1');
  await main.fork({ names: ['a'] });
  await world.host.failAt('capture:starting', 'main');
  await assert.rejects(vm('a').promote(), { message: /fault was planted/ });

  await say('main', 'm2');
  await world.host.failAt('capture:starting', 'main');
  const { replaced, replacedError } = await client.restore('main', { snapshot: 'start' });
  assert.match(replacedError.message, /fault was planted/);
  assert.deepEqual(await say('main', 'm3'), ['m0', 'm3']);
  await client.restore('main', { snapshot: replaced });
  assert.deepEqual(await say('main', 'm4'), ['m0', 'm1', 'm4']);
});

test('a token cannot bring the state of a VM with no network into one that has a network', async (t) => {
  const { world, client, main, vm } = await startFamily(t);
  await main.fork({ names: ['closed'] });
  await client.snapshot('closed', { name: 'private' });
  await world.sleep('main');
  await client.update('main', { network: 'public' });
  await assert.rejects(vm('closed').promote({ caller: 'ann' }), { code: 'forbidden' });
  await assert.rejects(client.restore('main', { snapshot: 'private', caller: 'ann' }), { code: 'forbidden' });
});

test('the last five replaced states of a kind stay, however many snapshots follow', async (t) => {
  const { world, client, main, vm, say } = await startFamily(t);
  await client.snapshot('main', { name: 'start' });
  await main.fork({ names: ['a'] });
  const { replaced } = await vm('a').promote();
  const rolledBack = [];
  for (const number of range(7)) {
    await say('main', `m${number}`).then(() => world.sleep('main'));
    rolledBack.unshift((await client.restore('main', { snapshot: 'start' })).replaced);
  }
  assert.deepEqual(
    (await client.get('main')).kept.map(({ name }) => name),
    [...rolledBack.slice(0, 5), replaced],
  );
});
