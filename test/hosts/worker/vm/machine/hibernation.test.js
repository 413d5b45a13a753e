import assert from 'node:assert/strict';
import { test } from 'node:test';
import { STEPS } from '#dist/hosts/worker/steps.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { range, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld();

test('a working agent is not put to sleep, and asking for its status neither keeps it awake nor wakes it', async () => {
  await world.fork('worker', { keepalive: '500ms' });
  const reply = await world.client.send('worker', 'work 2.5');
  await world.asleep('worker');
  await Promise.all(range(20).flatMap(() => [world.client.get('worker'), world.client.list()]));

  const vm = await world.client.get('worker');
  assert.equal(vm.state, 'hibernated');
  assert.deepEqual(vm.generation, reply.generation);
  assert.equal(reply.json().token, reply.generation.token, 'it began and answered in one generation');
});

test('an evict waits for the message in progress and for earlier ones, and blocks no later command', async () => {
  await world.fork('busy');
  await world.post('vm.inbox.busy', 'await gate', 'm1');
  await world.post('vm.inbox.busy', 'count', 'm2');
  await world.post('vm.evict', { vm: 'busy' }, 'evict');
  await world.begun('busy', 'gate');
  assert.equal((await world.client.get('busy')).state, 'running');

  await world.sh('busy', 'touch /tmp/gate.go');
  assert.equal((await world.outcome('result.busy.evict')).vm.state, 'hibernated');
  assert.deepEqual((await world.outcome('vm.reply.busy.m2')).seen, ['m1', 'm2']);
  assert.equal((await world.asleep('busy')).generation.counter, 1);
});

test('a forced evict catches the agent in mid-turn, and the turn goes on from there', async () => {
  await world.fork('forced');
  const answered = world.client.send('forced', 'await gate');
  await world.begun('forced', 'gate');
  assert.equal((await world.client.evict('forced', { force: true })).state, 'hibernated');

  await world.sh('forced', 'touch /tmp/gate.go');
  const reply = await answered;
  assert.equal(reply.json().count, 1);
  assert.equal(reply.attempt, 1);
  assert.equal(reply.generation.counter, 2);
});

test('50 messages and 5 restores at once make one generation, and 50 replies in order', async () => {
  await world.fork('crowd');
  await world.sleep('crowd');
  const ids = range(50).map((index) => `m${index}`);
  const restores = Promise.all(range(5).map(() => world.client.restore('crowd')));
  for (const id of ids) await world.post('vm.inbox.crowd', 'count', id);

  assert.deepEqual((await world.outcome('vm.reply.crowd.m50')).seen, ids);
  assert.deepEqual(
    (await restores).map(({ generation }) => generation.counter),
    [2, 2, 2, 2, 2],
  );
  assert.equal((await world.machines()).length, 1);
});

test('a VM that stays awake is checkpointed, and its inbox is trimmed behind that', async () => {
  await world.fork('steady', { keepalive: 'never', checkpoint: '1s' });
  await world.ask('steady');
  await until(
    'the inbox is empty',
    async () => (await new Stream(world.bus, 'TORPOR_INBOX').subjectsUnder('vm.inbox.')).length === 0,
  );

  const [checkpoint] = await world.events('steady', 'snapshot.taken');
  assert.equal(checkpoint.data.snapshot, null);
  assert.equal((await world.ask('steady')).count, 2);
  await world.post('vm.inbox.steady', 'await never', 'long');
  const before = (await world.events('steady', 'snapshot.taken')).length;
  await until(
    'a long turn is captured again and again',
    async () => (await world.events('steady', 'snapshot.taken')).length >= before + 3,
  );
  assert.equal((await world.client.get('steady')).generation.counter, 1);
});

for (const label of STEPS.filter((step) => /^(capture|evict|upload|release):/.test(step))) {
  test(`messages sent at ${label} of an eviction are answered in order`, async () => {
    const vm = label.replace(':', '-');
    await world.fork(vm);
    const hold = await world.host.holdAt(label, vm);
    await world.post('vm.evict', { vm }, 'evict');
    await hold.reached;
    await world.post(`vm.inbox.${vm}`, 'work 0.2', 'm1');
    await world.post(`vm.inbox.${vm}`, 'count', 'm2');
    hold.release();

    assert.deepEqual((await world.outcome(`vm.reply.${vm}.m2`)).seen, ['m1', 'm2']);
    assert.deepEqual(await world.history(vm), [
      'vm.created',
      'vm.restored fork',
      'vm.evicted command',
      'vm.restored wake',
    ]);
  });
}
