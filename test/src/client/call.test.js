import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startFleet } from '../../support/model-fleet.js';

test("a call returns its own command's result, and is safe to repeat", async (t) => {
  const { client } = await startFleet(t);
  const created = await client.call('vm.create', { vm: 'alice', labels: { team: 'a' } });
  assert.deepEqual(Object.keys(created), ['vm']);
  assert.deepEqual(created.vm.labels, { team: 'a' });

  const taken = await client.call('snapshot.take', { vm: 'alice' }, { id: 'once' });
  assert.deepEqual(Object.keys(taken), ['vm', 'snapshot']);
  assert.deepEqual(await client.call('snapshot.take', { vm: 'alice' }, { id: 'once' }), taken);
  const deleted = await client.call('snapshot.delete', { snapshot: taken.snapshot.name });
  assert.deepEqual(deleted, { snapshot: taken.snapshot });

  await assert.rejects(client.call('vm.evict', { vm: 'nobody' }), { code: 'not_found' });

  for (const [args, message] of [
    [['vm.explode', { vm: 'alice' }], /^There is no command "vm.explode"\. Use one of: vm.create, /],
    [['constructor', {}], /^There is no command/],
    [[undefined, {}], /^There is no command/],
    [['vm.exec', null], /^Invalid vm.exec/],
    [['vm.exec', { vm: 'alice', command: 'true', timeout: 5 }], /^Invalid timeout/],
    [['vm.evict', { vm: 'alice', forse: true }], /^Invalid vm.evict: unknown field "forse"/],
    [['vm.evict', { vm: 'alice' }, { force: true }], /^call\(\) has no option "force"/],
  ])
    await assert.rejects(client.call(...args), { code: 'invalid_request', message });
});

test('the results of an earlier and of a later host can be read', async (t) => {
  const { client, bus } = await startFleet(t);
  const vm = await client.create('alice');
  // No command is sent, so the client finds only the results that are stored here.
  const answerWith = (id, result) =>
    bus.js.publish(`result.ghost.${id}`, JSON.stringify({ ok: true, ...result }));
  t.mock.method(Object.getPrototypeOf(bus.commands), 'submit', () => Promise.resolve());

  await answerWith('earlier', { vm });
  assert.deepEqual(await client.signal('ghost', 'go', undefined, { id: 'earlier' }), vm);
  await answerWith('later', { vm: { ...vm, colour: 'red' }, costCents: 3 });
  assert.deepEqual(await client.call('vm.evict', { vm: 'ghost' }, { id: 'later' }), { vm });
});
