// Two hosts with real VMs.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { TestHost } from '../../../support/test-host.js';
import { PATIENCE, range, until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

const makeHost = (options) => new TestHost({ ...options, lease: `${4 * PATIENCE}s`, drainGrace: '100ms' });
const world = useWorld({ makeHost, hosts: 2 });

async function isPaused(token) {
  const { pid } = (await world.machines()).find((machine) => machine.token === token);
  return /^State:\s+T/m.test(await readFile(`/proc/${pid}/status`, 'utf8'));
}

test('a bus outage longer than the lease pauses the VMs, and rolls none back', async () => {
  const vms = await Promise.all(['one', 'two'].map((vm) => world.fork(vm)));
  for (const { name } of vms) await world.sh(name, 'echo kept > /tmp/by-exec');
  await world.server.stop();
  for (const { generation } of vms) await until('it is paused', () => isPaused(generation.token));
  await world.startBus();
  for (const { name, generation } of vms) {
    assert.equal(await world.sh(name, 'cat /tmp/by-exec'), 'kept');
    assert.deepEqual((await world.client.get(name)).generation, generation);
  }
  assert.deepEqual(await world.events(undefined, 'host.lost'), []);
});

test("a stuck worker's VM stops before another host replays it, and the worker joins again without it", async () => {
  const { generation } = await world.fork('stuck');
  await world.ask('stuck', 'append one', { id: 'm1' });
  const host = await world.hostOf('stuck');
  process.kill(host.pid, 'SIGSTOP');
  await world.post('vm.inbox.stuck', 'notes', 'm2');
  await world.hostIs(host, 'lost');
  assert.ok(await isPaused(generation.token));
  const { seen, notes } = await world.outcome('vm.reply.stuck.m2');
  assert.deepEqual([seen, notes], [['m1', 'm2'], ['one']]);
  assert.notEqual(await world.hostOf('stuck'), host);

  process.kill(host.pid, 'SIGCONT');
  await world.hostIs(host, 'serving');
  await world.assertNoOrphans();
  assert.deepEqual(
    (await world.events(undefined, 'host.lost')).map(({ subject }) => subject),
    [host.id],
  );
});

test("a dead worker's VM stops too, and is recovered with no message to ask for it", async () => {
  const { generation } = await world.fork('orphan');
  const host = await world.hostOf('orphan');
  await host.stop('SIGKILL');
  await until(
    'it is recovered',
    async () => (await world.history('orphan')).at(-1) === 'vm.restored recover',
  );
  assert.ok(await isPaused(generation.token));
  await host.start();
  await world.assertNoOrphans();
});

test('SIGTERM moves a VM in mid-turn, with no failed attempt and no replay', async () => {
  await world.fork('mover', { maxAttempts: 1 });
  const ids = range(4).map((number) => `m${number}`);
  for (const id of ids) await world.post('vm.inbox.mover', 'await gate', id);
  await world.begun('mover', 'gate');
  const host = await world.hostOf('mover');
  assert.equal(await host.stop(), 0);
  await world.sh('mover', 'touch /tmp/gate.go');
  assert.deepEqual((await world.outcome('vm.reply.mover.m4')).seen, ids);
  assert.deepEqual(
    (await world.history('mover')).filter((line) => line.startsWith('vm.')),
    ['vm.created', 'vm.restored fork', 'vm.evicted shutdown', 'vm.restored wake'],
  );
});
