import assert from 'node:assert/strict';
import { test } from 'node:test';
import { useWorld } from '../../support/world.js';

const world = useWorld();
const RESTORE = [
  'restore:starting',
  'restore:loaded',
  'restore:announced',
  'restore:recorded',
  'restore:thawed',
];
const CAPTURE = ['capture:starting', 'capture:frozen', 'capture:saved', 'capture:sealed'];

/** For each label: `prepare` a VM, have the worker die there during `act`, start it again, and `check`. */
function crashAt(labels, operation, { prepare, act, check }) {
  for (const label of labels) {
    test(`kill -9 at ${label} of ${operation}`, async () => {
      const vm = `${operation}-${label}`.replace(/\W+/g, '-');
      await prepare?.(vm);
      const { died } = await world.host.killAt(label, vm);
      await act(vm);
      assert.deepEqual(await died, [null, 'SIGKILL']);
      await world.host.start();
      await check(vm);
      await world.assertNoOrphans();
    });
  }
}

async function prepareUsed(vm) {
  await world.fork(vm);
  await world.ask(vm, 'append kept', { id: 'm1' });
}

async function assertIntact(vm, seen, id = 'last') {
  const answer = await world.ask(vm, 'notes', { id });
  assert.deepEqual([answer.seen, answer.notes], [[...seen, id], ['kept']]);
}

// A recovery by replay would give the same answers, so each check of a history also shows that there was none.

crashAt(['intake:appended', 'claim:recorded', 'create:recorded', ...RESTORE], 'a create', {
  act: (vm) => world.post('vm.create', { vm, snapshot: 'agent' }, 'create'),
  async check(vm) {
    assert.equal((await world.ask(vm)).count, 1);
    assert.equal((await world.outcome(`result.${vm}.create`)).vm.state, 'running');
    assert.deepEqual(await world.history(vm), ['vm.created', 'vm.restored fork']);
  },
});

crashAt(
  [...CAPTURE, 'evict:recorded', 'evict:killed', 'upload:done', 'release:decided', 'release:recorded'],
  'an evict',
  {
    prepare: prepareUsed,
    act: (vm) => world.post('vm.evict', { vm }, 'evict'),
    async check(vm) {
      await world.asleep(vm);
      assert.equal((await world.outcome(`result.${vm}.evict`)).ok, true);
      await world.assertNoOrphans();
      await assertIntact(vm, ['m1']);
      assert.deepEqual(await world.history(vm), [
        'vm.created',
        'vm.restored fork',
        'vm.evicted command',
        'vm.restored wake',
      ]);
    },
  },
);

crashAt([...RESTORE, 'message:replied', 'message:settled'], 'a wake', {
  prepare: (vm) => prepareUsed(vm).then(() => world.sleep(vm)),
  act: (vm) => world.post(`vm.inbox.${vm}`, 'count', 'm2'),
  async check(vm) {
    assert.deepEqual((await world.outcome(`vm.reply.${vm}.m2`)).seen, ['m1', 'm2']);
    await assertIntact(vm, ['m1', 'm2']);
    assert.deepEqual(await world.history(vm), [
      'vm.created',
      'vm.restored fork',
      'vm.evicted command',
      'vm.restored wake',
    ]);
  },
});

crashAt(['capture:saved', 'snapshot:stored', 'snapshot:named'], 'a snapshot', {
  prepare: prepareUsed,
  act: (vm) => world.post('snapshot.take', { vm, snapshot: vm }, 'take'),
  async check(vm) {
    assert.equal((await world.outcome(`result.${vm}.take`)).snapshot.name, vm);
    await world.client.create('child', { snapshot: vm });
    await assertIntact(vm, ['m1']);
    await assertIntact('child', ['m1'], vm);
    assert.deepEqual(await world.history(vm), ['vm.created', 'vm.restored fork', 'snapshot.taken']);
  },
});

crashAt(['restore:announced', 'restore:recorded'], 'a rollback', {
  prepare: (vm) => world.fork(vm).then(() => world.ask(vm)),
  act: (vm) => world.post('vm.restore', { vm, snapshot: 'agent' }, 'back'),
  async check(vm) {
    assert.equal((await world.outcome(`result.${vm}.back`)).ok, true);
    assert.equal((await world.ask(vm)).count, 1);
    assert.deepEqual(await world.history(vm), ['vm.created', 'vm.restored fork', 'vm.restored rollback']);
  },
});

crashAt(['delete:killed'], 'a delete', {
  prepare: (vm) => world.fork(vm).then(() => world.post(`vm.inbox.${vm}`, 'await never', 'm1')),
  act: (vm) => world.post('vm.delete', { vm }, 'delete'),
  async check(vm) {
    assert.equal((await world.outcome(`result.${vm}.delete`)).vm.state, 'deleted');
    assert.equal((await world.outcome(`vm.reply.${vm}.m1`)).code, 'deleted');
    assert.equal((await world.events(vm, 'vm.restored')).length, 1, 'deleting starts no VM');
  },
});
