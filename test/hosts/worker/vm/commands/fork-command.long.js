// `vm.fork`: forks start from their parent's capture on its host, and the store gets it behind them.
import assert from 'node:assert/strict';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { NO_SNAPSHOT } from '#dist/schemas/records/vm.js';
import { TestHost } from '../../../../support/test-host.js';
import { until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const makeHost = (options) => new TestHost({ ...options, leaseMs: 4000 });
const world = useWorld({ makeHost, hosts: 2 });

/** Returns the function that brings the store back. */
async function takeStoreAway(t) {
  const [here, away] = [join(world.store, 'manifests'), join(world.store, 'away')];
  await rename(here, away);
  let returning;
  const bringBack = () => (returning ??= rename(away, here));
  t.after(bringBack);
  return bringBack;
}

async function newParent(name) {
  await world.fork(name);
  await world.ask(name);
  await world.sh(name, `echo ${name} > /root/note`);
  return world.hostOf(name);
}

const findSnapshot = async (name) => (await world.client.listSnapshots()).find((each) => each.name === name);
const takenEvents = async (vm, snapshot) =>
  (await world.events(vm, 'snapshot.taken')).filter(({ data }) => data.snapshot === snapshot);

test('a plain client forks by count or by names, gets a result for each child, and a repeat does no work', async () => {
  await newParent('plain');
  await world.fork('taken', { labels: { other: 'yes' } });
  await world.post('vm.fork', { vm: 'plain', count: 2, env: { ROLE: 'fork' } }, 'two');
  const counted = await world.outcome('result.plain.two');
  assert.deepEqual(
    [counted.ok, counted.vm.name, counted.children.map(({ ok }) => ok)],
    [true, 'plain', [true, true]],
  );
  for (const { name } of counted.children) {
    assert.equal((await world.ask(name)).count, 2);
    assert.equal(await world.sh(name, 'cat /root/note; echo $ROLE'), 'plain\nfork');
  }
  assert.deepEqual(
    await world.client
      .call('vm.fork', { vm: 'plain', count: 5 }, { id: 'two' })
      .then(({ children }) => children),
    counted.children,
  );

  const { children } = await world.client.call('vm.fork', { vm: 'plain', names: ['taken', 'free', 'plain'] });
  assert.deepEqual(
    children.map(({ name, error }) => [name, error?.code]),
    [
      ['taken', 'conflict'],
      ['free', undefined],
      ['plain', 'conflict'],
    ],
  );
  assert.equal((await world.client.list()).length, 5);

  for (const body of [
    { names: ['a', 'a'] },
    { names: ['a'], count: 2 },
    { count: LIMITS.forks + 1 },
    { template: 'x' },
  ]) {
    const id = `bad-${Object.keys(body).join('-')}`;
    await world.post('vm.fork', { vm: 'plain', ...body }, id);
    assert.equal((await world.outcome(`result.plain.${id}`)).error.code, 'invalid_request');
  }
});

test("forks run on their parent's host while the store is away, and the snapshot is reported once it is stored", async (t) => {
  const host = await newParent('early');
  const bringBack = await takeStoreAway(t);
  const { snapshot, children } = await world.client.vm('early').fork({ count: 4 });
  for (const { name } of children) {
    assert.equal((await world.ask(name)).count, 2);
    const vm = await world.client.get(name);
    assert.deepEqual([vm.host, vm.snapshots.stored], [host.id, NO_SNAPSHOT]);
  }
  assert.equal((await world.ask('early')).count, 2, 'the parent goes on');
  assert.deepEqual(
    [(await findSnapshot(snapshot)).isStoring, await takenEvents('early', snapshot)],
    [true, []],
  );

  await bringBack();
  await until('the snapshot is reported', async () => (await takenEvents('early', snapshot)).length === 1);
  assert.equal((await findSnapshot(snapshot)).isStoring, undefined);
  await world.sleep(children[0].name);
  assert.equal(await world.sh(children[0].name, 'cat /root/note'), 'early');
});

test('forks outlive a parent that is deleted before their snapshot is stored', async (t) => {
  await newParent('brief');
  const bringBack = await takeStoreAway(t);
  const { snapshot } = await world.client.vm('brief').fork({ names: ['orphan'] });
  await world.client.delete('brief');
  await bringBack();
  await until('the snapshot is stored', async () => !(await findSnapshot(snapshot)).isStoring);
  await world.sleep('orphan');
  await world.client.create('sibling', { snapshot });
  for (const name of ['orphan', 'sibling']) assert.equal(await world.sh(name, 'cat /root/note'), 'brief');
});

test('an attempt begins without the store, and its rollback waits for it', async (t) => {
  await newParent('trying');
  const bringBack = await takeStoreAway(t);
  const step = async () => {
    await world.sh('trying', 'echo broken > /root/note');
    await bringBack();
    throw new Error('it failed');
  };
  await assert.rejects(world.client.vm('trying').attempt(step), { message: 'it failed' });
  assert.equal(await world.sh('trying', 'cat /root/note'), 'trying');
});

test('a snapshot that is stored after its VM has woken again does not bear the earlier generation', async (t) => {
  await newParent('late');
  const bringBack = await takeStoreAway(t);
  const { snapshot } = await world.client.vm('late').fork();
  await world.client.evict('late');
  await world.ask('late');
  await bringBack();
  const event = await until('it is reported', async () => (await takenEvents('late', snapshot))[0]);
  assert.equal(event.data.generation, null);
});

test('a command that waits for a snapshot to be stored gives way to a delete', async (t) => {
  await newParent('giver');
  await world.fork('waiter');
  await takeStoreAway(t);
  const { snapshot } = await world.client.call('vm.fork', { vm: 'giver', count: 0 });
  await world.post('vm.restore', { vm: 'waiter', snapshot }, 'waits');
  assert.equal((await world.client.delete('waiter')).state, 'deleted');
  assert.equal((await world.outcome('result.waiter.waits')).error.code, 'store_unavailable');
});

test('the names of a deleted fork and its snapshot can be used again', async () => {
  await newParent('again');
  for (const count of [2, 3]) {
    await world.client.call('vm.fork', { vm: 'again', names: ['twice'], snapshot: 'same' });
    assert.equal((await world.ask('twice')).count, count);
    await world.client.delete('twice');
    await until('the snapshot is gone', async () => !(await findSnapshot('same')));
    await world.ask('again');
  }
});

test('if the host is lost before the capture is stored, its forks fail and say so, and the parent recovers', async (t) => {
  const host = await newParent('unlucky');
  const bringBack = await takeStoreAway(t);
  const { snapshot } = await world.client.vm('unlucky').fork({ names: ['awake', 'asleep'] });
  await world.ask('awake');
  await world.client.evict('asleep');
  await host.stop('SIGKILL');
  await bringBack();

  const lost = {
    code: 'snapshot_damaged',
    retryable: false,
    message: /was lost with its host.*fork their parent again/,
  };
  for (const name of ['awake', 'asleep']) {
    await assert.rejects(world.ask(name), lost);
    await assert.rejects(world.client.exec(name, ['true']), lost);
    await assert.rejects(world.client.restore(name, { boot: true }), { code: 'snapshot_damaged' });
    assert.equal((await world.client.get(name)).state, 'failed');
  }
  assert.equal((await world.ask('unlucky')).count, 2);
  await until('the snapshot is gone', async () => !(await findSnapshot(snapshot)));
  await assert.rejects(world.client.create('late', { snapshot }), lost);
  assert.deepEqual(await takenEvents('unlucky', snapshot), []);
  await host.start();
});

for (const label of ['capture:sealed', 'snapshot:named', 'fork:created', 'fork:stored']) {
  test(`a fork whose worker is killed at ${label} makes each child once, and reports its snapshot once`, async () => {
    const host = await newParent('crashing');
    const { died } = await host.killAt(label, 'crashing');
    const forking = world.client.vm('crashing').fork({ names: ['one', 'two'] });
    await died;
    await host.start();
    const { snapshot, children } = await forking;
    assert.deepEqual(
      children.map(({ ok }) => ok),
      [true, true],
    );
    for (const name of ['one', 'two']) assert.equal((await world.ask(name)).count, 2);
    await world.sleep('crashing');
    assert.equal((await takenEvents('crashing', snapshot)).length, 1);
  });
}
