import assert from 'node:assert/strict';
import { open, readFile, rename, rm, stat, truncate, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld();

const cached = (digest, file = '') => join(world.host.dataDir, 'cache', digest, file);

/** The file of a cached snapshot's newest layer of memory. */
async function newestLayer(digest) {
  const { memory } = JSON.parse(await readFile(cached(digest, 'layout.json'), 'utf8'));
  return cached(digest, memory.at(-1).file);
}

/** Flips a bit in the stored device state, which no two snapshots share. Returns the function that mends it. */
async function damageStored(digest) {
  const manifest = JSON.parse(await readFile(join(world.store, 'manifests', `${digest}.json`), 'utf8'));
  const chunk = manifest.parts.devices.chunks[0].digest;
  const file = join(world.store, 'chunks', chunk.slice(0, 2), `${chunk}.br`);
  const whole = await readFile(file);
  await writeFile(
    file,
    whole.map((byte, index) => (index === 100 ? byte ^ 1 : byte)),
  );
  await rm(cached(digest), { recursive: true, force: true });
  return { chunk, mend: () => writeFile(file, whole) };
}

async function withoutStore(work) {
  await rename(world.store, `${world.store}-away`);
  try {
    return await work();
  } finally {
    await rename(`${world.store}-away`, world.store);
  }
}

test('a damaged snapshot is named, other VMs go on, and the VM wakes once it is mended', async () => {
  await Promise.all([world.fork('damaged'), world.fork('healthy')]);
  await world.ask('damaged');
  const { chunk, mend } = await damageStored((await world.sleep('damaged')).snapshots.stored);

  const expected = {
    code: 'snapshot_damaged',
    retryable: false,
    message: new RegExp(`${chunk}.br fails its checksum`),
  };
  await assert.rejects(world.client.restore('damaged'), expected);
  await assert.rejects(world.ask('damaged'), expected);
  const { state, error } = await world.client.get('damaged');
  assert.deepEqual([state, error.code], ['failed', 'snapshot_damaged']);
  assert.equal((await world.ask('healthy')).count, 1);

  await mend();
  assert.equal((await world.ask('damaged')).count, 2);
  assert.equal((await world.events('damaged', 'vm.failed')).length, 1);
});

test('a damaged snapshot cannot be forked or rolled back to, and the running VM is unharmed', async () => {
  await world.fork('careful');
  const { digest } = await world.client.snapshot('careful', { name: 'rotten' });
  await world.sleep('careful');
  await world.ask('careful');
  await damageStored(digest);

  await assert.rejects(world.client.create('stillborn', { snapshot: 'rotten' }), {
    code: 'snapshot_damaged',
  });
  await assert.rejects(world.client.get('stillborn'), { code: 'not_found' });
  await assert.rejects(world.client.restore('careful', { snapshot: 'rotten' }), { code: 'snapshot_damaged' });
  assert.equal((await world.ask('careful')).count, 2);
});

test('a damaged copy on the host is fetched again, and a failed VM can be rolled back or deleted', async () => {
  await world.fork('healed');
  await world.ask('healed');
  await truncate(await newestLayer((await world.sleep('healed')).snapshots.local), 4096);
  assert.equal((await world.ask('healed')).count, 2);

  await damageStored((await world.sleep('healed')).snapshots.stored);
  await assert.rejects(world.client.restore('healed'), { code: 'snapshot_damaged' });
  assert.equal((await world.client.restore('healed', { snapshot: 'agent' })).state, 'running');
  await damageStored((await world.sleep('healed')).snapshots.stored);
  await assert.rejects(world.client.restore('healed'), { code: 'snapshot_damaged' });
  assert.equal((await world.client.delete('healed')).state, 'deleted');
});

test("a change to the host's copy that the guest would survive is found before the agent runs", async () => {
  await world.fork('rotting');
  await world.ask('rotting');
  const { local } = (await world.sleep('rotting')).snapshots;
  const path = await newestLayer(local);
  const { size } = await stat(path);
  const file = await open(path, 'r+');
  const { buffer } = await file.read(Buffer.alloc(1), 0, 1, size - 1);
  await file.write(Buffer.of(buffer[0] ^ 1), 0, 1, size - 1);

  const { count } = await world.ask('rotting');
  assert.notEqual(
    (await stat(await newestLayer(local))).ino,
    (await file.stat()).ino,
    'it runs on a new copy',
  );
  await file.close();
  assert.equal(count, 2);
  assert.deepEqual((await world.history('rotting')).slice(-2), ['vm.evicted command', 'vm.restored wake']);
  await world.assertNoOrphans();
});

test('rot that leaves no trace on the file and stops the restore is mended from the store', async () => {
  await world.fork('silent');
  await world.ask('silent');
  const path = cached((await world.sleep('silent')).snapshots.local, 'devices');
  const { atime, mtime, size } = await stat(path);
  await writeFile(path, Buffer.alloc(size, 0xff));
  await utimes(path, atime, mtime);

  assert.equal((await world.ask('silent')).count, 2);
  assert.deepEqual((await world.history('silent')).slice(-2), ['vm.evicted command', 'vm.restored wake']);
  await world.assertNoOrphans();
});

test('while the store is away the local copy serves, and the upload is tried again', async () => {
  const { snapshots } = await world.fork('offline');
  await withoutStore(async () => {
    await world.ask('offline');
    await world.client.evict('offline');
    const vm = await until('the upload has failed', async () => {
      const found = await world.client.get('offline');
      return found.error && found;
    });
    assert.deepEqual(
      [vm.error.code, vm.host, vm.snapshots.stored],
      ['store_unavailable', world.host.id, snapshots.stored],
    );
    await assert.rejects(world.client.snapshot('offline'), { code: 'store_unavailable', retryable: true });
    assert.equal((await world.ask('offline')).count, 2);
    await world.client.evict('offline');
  });
  const vm = await world.asleep('offline');
  assert.deepEqual([vm.snapshots.stored, vm.error], [vm.snapshots.local, null]);
});

test('if the only copy of a snapshot is damaged, the VM is recovered from the stored one by replay', async () => {
  await world.fork('unlucky');
  await withoutStore(async () => {
    await world.ask('unlucky', 'count', { id: 'm1' });
    await writeFile(cached((await world.client.evict('unlucky')).snapshots.local, 'devices'), 'garbage');
  });
  assert.deepEqual((await world.ask('unlucky', 'count', { id: 'm2' })).seen, ['m1', 'm2']);
  assert.deepEqual((await world.history('unlucky')).slice(-2), ['vm.failed', 'vm.restored recover']);
});

for (const label of ['capture:frozen', 'capture:saved', 'capture:sealed']) {
  test(`a capture that fails at ${label} leaves the VM running`, async () => {
    const vm = label.replace(':', '-');
    await world.fork(vm);
    await world.host.failAt(label, vm);
    await assert.rejects(world.client.evict(vm), { code: 'machine_failed', retryable: true });
    assert.equal((await world.client.get(vm)).state, 'running');
    assert.equal((await world.client.send(vm, 'count')).generation.counter, 1);
    await world.client.evict(vm);
  });
}

test('a wake that fails is tried again, and its message waits', async () => {
  await world.fork('retried');
  await world.client.evict('retried');
  await world.host.failAt('restore:loaded', 'retried');
  assert.equal((await world.ask('retried')).count, 1);
  assert.deepEqual((await world.history('retried')).slice(-2), ['vm.failed', 'vm.restored wake']);
  await world.assertNoOrphans();
});
