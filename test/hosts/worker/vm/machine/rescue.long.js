import assert from 'node:assert/strict';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld();
const BOOT = { boot: true, wait: '30m' };

test('a boot keeps unsynced files and the waiting message, loses memory and says so, and the VM is ordinary after it', async () => {
  await world.fork('stuck', { memoryMib: 400 });
  await world.ask('stuck', 'append unsynced', { id: 'm1' });
  await world.sh('stuck', 'echo volatile > /dev/shm/note; rm /usr/bin/git');
  await world.post('vm.inbox.stuck', 'await gate', 'm2');
  await world.begun('stuck', 'gate');
  await world.post('vm.exec', { vm: 'stuck', command: ['sleep', '3600'] }, 'caught');
  await world.post('vm.restore', { vm: 'stuck', boot: true }, 'rescue');
  await world.client.restore('stuck', { wait: BOOT.wait });

  const { ok, memoryLost, vm } = await world.outcome('result.stuck.rescue');
  assert.deepEqual([ok, memoryLost, vm.state], [true, true, 'running']);
  assert.equal((await world.outcome('result.stuck.caught')).error.code, 'interrupted');
  const { data } = (await world.events('stuck', 'vm.restored')).at(-1);
  assert.deepEqual([data.reason, data.memoryLost], ['boot', true]);
  assert.equal(
    await world.sh('stuck', 'ls /dev/shm; test ! -e /usr/bin/git; touch /tmp/gate.go; cat /root/notes'),
    'unsynced',
  );
  assert.deepEqual((await world.outcome('vm.reply.stuck.m2')).seen, ['m2']);

  await world.sleep('stuck');
  await world.client.snapshot('stuck', { name: 'rescued' });
  await world.client.create('heir', { snapshot: 'rescued' });
  for (const name of ['stuck', 'heir']) {
    const { count, notes } = await world.ask(name, 'notes');
    assert.deepEqual([count, notes], [2, ['unsynced']]);
    await world.client.delete(name);
  }
  const cache = () => readdir(join(world.host.dataDir, 'cache'));
  await until('its own template has left the host', async () => (await cache()).length === 1);
});

test('a VM whose memory is damaged is booted from its disk, and what it answered since is replayed', async () => {
  await world.fork('damaged');
  await world.ask('damaged', 'append stored', { id: 'm1' });
  const { snapshots } = await world.sleep('damaged');
  await world.ask('damaged', 'append replayed', { id: 'm2' });
  await world.sh('damaged', 'true');

  const manifest = JSON.parse(
    await readFile(join(world.store, `manifests/${snapshots.stored}.json`), 'utf8'),
  );
  const [{ digest }] = manifest.parts.memory.chunks.toSorted((a, b) => b.extents.length - a.extents.length);
  await rm(join(world.store, `chunks/${digest.slice(0, 2)}/${digest}.br`));
  await rm(join(world.host.dataDir, 'cache', snapshots.stored), { recursive: true });
  process.kill((await world.machines())[0].pid, 'SIGKILL');
  await until(
    'it cannot be recovered',
    async () => (await world.client.get('damaged')).error?.code === 'snapshot_damaged',
  );

  await world.client.restore('damaged', BOOT);
  const { seen, notes } = await world.ask('damaged', 'notes', { id: 'm3' });
  assert.deepEqual(
    [seen, notes],
    [
      ['m2', 'm3'],
      ['stored', 'replayed'],
    ],
  );
  assert.equal((await world.events('damaged', 'vm.restored')).at(-1).data.lostExecs, 1);
});
