// Whatever happens to a host's own files, its messages wait and are then answered.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { isHostTrouble } from '#dist/hosts/worker/vm/machine/host-trouble.js';
import { TorporError } from '#dist/schemas/errors.js';
import { until } from '../../../support/until.js';
import { startFleet } from '../../../support/model-fleet.js';

const removeAll = (path) => rm(path, { recursive: true, force: true, maxRetries: 5 });

for (const [what, path] of [
  ['its cache', 'cache'],
  ['its whole data folder', ''],
]) {
  test(`a host goes on when ${what} is removed`, async (t) => {
    const world = await startFleet(t);
    for (const vm of ['asleep', 'awake']) await world.ask(vm, 'count', { id: 'm1', template: 'default' });
    await world.sleep('asleep');
    const remove = () => removeAll(join(world.host.dataDir, path));

    await remove();
    assert.deepEqual(await world.ask('asleep', 'count', { id: 'm2' }), ['m1', 'm2']);
    await remove();
    assert.deepEqual(await world.ask('new', 'count', { id: 'm1', template: 'default' }), ['m1']);
    await remove();
    assert.equal((await world.client.create('created')).state, 'running');
    await remove();
    // The data folder holds the machine's disk. Without that the machine is lost, and cannot be hibernated.
    if (path === 'cache') await world.sleep('awake');
    assert.deepEqual(await world.ask('awake', 'count', { id: 'm2' }), ['m1', 'm2']);
    assert.deepEqual(await world.events(undefined, 'message.deadlettered'), []);
    assert.equal(await world.host.stop(), 0);
  });
}

test('a machine whose folder is removed is recovered, and the message in progress is not blamed', async (t) => {
  const world = await startFleet(t);
  await world.client.create('busy', { maxAttempts: 1 });
  await world.client.post('busy', 'count', { id: 'm1' });
  await world.client.post('busy', 'hang', { id: 'm2' });
  await world.outcome('vm.reply.busy.m1');
  await removeAll(join(world.host.dataDir, 'machines'));
  await until('it is recovered', async () => (await world.history('busy')).includes('vm.restored recover'));
  assert.match(
    (await world.events('busy', 'vm.failed'))[0].data.error.message,
    /folder on the host was removed/,
  );

  const answered = world.ask('busy', 'count', { id: 'm2' });
  await assert.rejects(world.ask('busy', 'count', { id: 'm3', wait: '500ms' }), { code: 'timeout' });
  await Promise.all([
    assert.rejects(answered, { code: 'cancelled' }),
    world.client.cancel('busy', { message: 'm2' }),
  ]);
  assert.deepEqual(await world.outcome('vm.reply.busy.m3'), ['m1', 'm3']);
});

test('while the cache cannot be written, a command says so and messages wait', async (t) => {
  const world = await startFleet(t);
  await world.ask('asleep', 'count', { id: 'm1', template: 'default' });
  await world.sleep('asleep');
  const cache = join(world.host.dataDir, 'cache');
  await removeAll(cache);
  await writeFile(cache, 'in the way');

  const answers = [
    world.ask('asleep', 'count', { id: 'm2' }),
    world.ask('new', 'count', { id: 'm1', template: 'default' }),
  ];
  const expected = { code: 'machine_failed', retryable: true, message: /cache cannot be used.*writable/ };
  await assert.rejects(world.client.create('created'), expected);
  await until('the wake has failed', async () => (await world.client.get('asleep')).error);
  await until('the create has failed', () => /"vm":"new".*A step failed/.test(world.host.log));
  await rm(cache);
  assert.deepEqual(await Promise.all(answers), [['m1', 'm2'], ['m1']]);
  assert.ok(existsSync(cache));
});

test('a failure that is not known to be the fault of the message or its VM is taken for the host’s', () => {
  const isHosts = (code) => isHostTrouble(new TorporError(code, ''));
  for (const code of ['internal', 'not_installed', 'conflict', 'incompatible', 'unsupported', 'disk_full'])
    assert.ok(isHosts(code), code);
  for (const code of ['invalid_request', 'too_large', 'not_found', 'forbidden', 'snapshot_damaged'])
    assert.ok(!isHosts(code), code);
});
