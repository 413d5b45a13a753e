// The order of one VM's commands and messages rests on no clock, and on no other VM.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SignalRecord } from '#dist/schemas/records/agent.js';
import { List } from '#dist/src/bus/storage/list.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { causeOf, encodeJson } from '#dist/src/bus/stored.js';
import { modelHost, startFleet } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';

test("a command that a stuck host holds delays neither another VM's commands nor its messages", async (t) => {
  const world = await startFleet(t);
  for (const vm of ['stuck', 'free']) await world.client.create(vm);
  const { reached, release } = await world.host.holdAt('intake:appended', 'stuck');
  await world.post('vm.evict', { vm: 'stuck' }, 'held');
  await reached;

  assert.deepEqual(await world.ask('free', 'count', { id: 'one' }), ['one']);
  assert.equal((await world.client.evict('free')).state, 'hibernated');
  assert.ok(
    (await new Stream(world.bus, 'TORPOR_INBOX').subjectsUnder('vm.')).includes('evict'),
    'it is still held',
  );
  release();
});

test('requests that are sent without a wait keep their order across three hosts', async (t) => {
  const world = await startFleet(t, {}, {}, {});
  const { js } = world.bus;
  const names = range(8).map((number) => `vm-${number}`);
  const sent = names.flatMap((vm) =>
    range(4).flatMap((round) => [
      js.publish('vm.create', JSON.stringify({ vm, labels: { round: `${round}` } })),
      js.publish('vm.update', JSON.stringify({ vm, maxAttempts: round })),
      js.publish(round < 4 ? 'vm.delete' : 'vm.evict', JSON.stringify({ vm })),
    ]),
  );
  await Promise.all(sent);
  for (const vm of names) {
    assert.deepEqual(await world.ask(vm, 'count', { id: 'last' }), ['last']);
    const { labels, maxAttempts } = await world.client.get(vm);
    assert.deepEqual([labels, maxAttempts], [{ round: '4' }, 4]);
  }
  assert.deepEqual(await world.events(undefined, 'command.rejected'), []);
});

test('a cancel and a delete reach the messages that were stored before them, whatever the clocks say', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  await world.sleep('a');
  await world.host.stop();
  const seqs = [];
  for (const id of ['first', 'second'])
    seqs.push(
      await new Stream(world.bus, 'TORPOR_INBOX').append('vm.inbox.a', Buffer.from('hang'), [
        ['Torpor-Id', id],
      ]),
    );
  await world.post('vm.inbox.a', 'count', 'third', [['Torpor-Template', 'default']]);
  // As a leader would stamp them whose clock is decades behind, or ahead.
  const queue = (id, subject, seq, timeUs) =>
    new Stream(world.bus, 'TORPOR_CONTROL').append(
      'torpor.control.a',
      encodeJson({
        format: 1,
        cause: { id, position: { seq, timeUs } },
        command: { subject, body: { vm: 'a' } },
      }),
      [],
    );
  await queue('delete', 'vm.delete', seqs[1], 4e15);
  await queue('cancel', 'vm.cancel', seqs[0], 1);
  await world.host.start();

  assert.equal((await world.outcome('result.a.cancel')).message, 'first');
  assert.equal((await world.outcome('vm.reply.a.second')).code, 'deleted');
  assert.deepEqual(await world.outcome('vm.reply.a.third'), ['third']);
});

test('a command that this release does not know gets a result, and unknown fields of records stay', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  await world.ask('a', 'timer');
  await until('its timer has fired', async () => (await world.client.listTimers('a')).length === 0);
  await world.sleep('a');
  const edit = async (bucket, change) => {
    const subject = `$KV.torpor_${bucket}.a`;
    const record = (
      await world.bus.jsm.streams.getMessage(`KV_torpor_${bucket}`, { last_by_subj: subject })
    ).json();
    if (change) await world.bus.js.publish(subject, JSON.stringify(change(record)));
    return record;
  };
  await edit('vms', (record) => ({
    ...record,
    later: 1,
    vm: { ...record.vm, later: 2, options: { ...record.vm.options, later: 3 } },
  }));
  await edit('timers', (record) => ({ ...record, later: 4 }));
  const cause = { id: 'new', position: { seq: 1, timeUs: 1 } };
  const entry = { format: 1, cause, command: { subject: 'vm.teleport', body: { vm: 'a' } } };
  await world.bus.js.publish('torpor.control.a', JSON.stringify(entry));

  const { error } = await world.outcome('result.a.new');
  assert.deepEqual([error.code, /"vm.teleport" is not a command/.test(error.message)], ['unsupported', true]);
  await world.client.update('a', { maxAttempts: 5 });
  await world.ask('a', 'timer');
  await world.sleep('a');
  const [{ later, vm }, timers] = [await edit('vms'), await edit('timers')];
  assert.deepEqual([later, vm.later, vm.options.later, timers.later], [1, 2, 3, 4]);
});

/** Has the server begin a new block of the stream's file, behind one that other messages keep alive. */
async function rollBlock({ bus }, subject) {
  for (let left = 10; left > 0; left--) await bus.js.publish(subject, Buffer.alloc(1000 * 1024));
}

test('a message is not lost when a later one is cancelled, wherever the server has stored each', async (t) => {
  const world = await startFleet(t);
  for (const vm of ['a', 'busy']) await world.client.create(vm, { checkpoint: 'never' });
  await world.post('vm.inbox.busy', 'hang', 'blocker');
  await rollBlock(world, 'vm.inbox.busy');
  await world.ask('a', 'count', { id: 'first' });
  await rollBlock(world, 'vm.inbox.busy');
  await world.post('vm.inbox.a', 'hang', 'second');
  assert.equal(await world.client.cancel('a'), 'second');
  await world.client.update('a', { labels: { after: 'the cancel has ended' } });
  const oldest = await new Stream(world.bus, 'TORPOR_INBOX').next('vm.inbox.a', 0);
  assert.equal(oldest && causeOf(oldest).id, 'first');

  await world.host.stop('SIGKILL');
  await world.host.start();
  assert.deepEqual(await world.ask('a', 'count', { id: 'third' }), ['first', 'third']);
  assert.equal(await world.client.cancel('a', { message: 'second' }), null);
});

test('nor is a signal when a later one is taken', async (t) => {
  const world = await startFleet(t);
  const list = () => new List(world.bus, 'TORPOR_SIGNALS', 'torpor.signal.u', SignalRecord);
  const signals = list();
  for (const key of ['first', 'second']) {
    await rollBlock(world, 'torpor.signal.other');
    await signals.add({ format: 1, key, sentBy: { seq: 1, timeUs: 1 } }, key);
  }
  await signals.removeWhere(({ key }) => key === 'second');
  assert.deepEqual(
    (await list().all()).map(({ key }) => key),
    ['first'],
  );
  await list().removeWhere(() => true);
  assert.deepEqual(await new Stream(world.bus, 'TORPOR_SIGNALS').subjectsUnder('torpor.signal.'), ['other']);
});

test('a snapshot that is asked for during a replay comes after it', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a', { checkpoint: 'never' });
  await world.ask('a', 'count', { id: 'first' });
  await world.host.stop('SIGKILL');
  await world.post('snapshot.take', { vm: 'a', snapshot: 'whole' }, 'take');
  await world.host.start();
  assert.equal((await world.outcome('result.a.take')).ok, true);
  assert.deepEqual(await world.ask('b', 'count', { id: 'own', snapshot: 'whole' }), ['first', 'own']);
});

test('a create that a stopping host had claimed is taken up by another', async (t) => {
  const world = await startFleet(t);
  const { reached, release } = await world.host.holdAt('claim:recorded', 'a');
  await world.post('vm.create', { vm: 'a' }, 'create');
  await reached;
  await world.addHost(modelHost());
  const drained = world.client.drainHost(world.host.id);
  await world.hostIs(world.host, 'draining');
  release();
  await drained;
  assert.equal((await world.outcome('result.a.create')).vm.state, 'running');
});

test("one VM's flood of commands holds up no other VM's arrivals, and each command is answered", async (t) => {
  const world = await startFleet(t);
  for (const vm of ['flooded', 'calm']) await world.client.create(vm);
  const { reached, release } = await world.host.holdAt('intake:appended', 'flooded');
  for (const number of range(200))
    await world.post('vm.update', { vm: 'flooded', labels: { number: `${number}` } }, `u${number}`);
  await reached;
  assert.deepEqual(await world.ask('calm', 'count', { id: 'one' }), ['one']);
  release();
  assert.deepEqual((await world.outcome('result.flooded.u200')).vm.labels, { number: '200' });
  assert.equal((await world.events('flooded', 'vm.updated')).length, 200);
});

test('on one host, a message that follows a run of messages still waits for a command between them', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  for (const id of ['one', 'two']) await world.ask('a', 'count', { id });
  const { reached, release } = await world.host.holdAt('intake:appended', 'a');
  // The host takes one VM's commands in turn, so the delete stays out of the lane while the update is held.
  await world.post('vm.update', { vm: 'a', maxAttempts: 2 }, 'held');
  await reached;
  await world.post('vm.delete', { vm: 'a' }, 'delete');
  await world.post('vm.inbox.a', 'count', 'three', [['Torpor-Template', 'default']]);
  await until('the host has heard of the message', async () => {
    const { num_pending } = await world.bus.jsm.consumers.info('TORPOR_INBOX', 'arrivals');
    return num_pending === 0;
  });
  release();
  assert.deepEqual(await world.outcome('vm.reply.a.three'), ['three']);
});
