// A host that can do less than the one that a VM slept on.
import assert from 'node:assert/strict';
import { mkdir, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { sha256 } from '#dist/hosts/snapshots/format/manifest.js';
import { DRIVER } from '../../../../support/template.js';
import { TestHost } from '../../../../support/test-host.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld();

/** Stores a copy of the snapshot "agent" that says it was taken on another platform. */
async function asIfFrom(name, change) {
  const snapshots = world.bus.snapshots;
  const { value } = await snapshots.get('agent');
  const manifest = JSON.parse(await readFile(join(world.store, `manifests/${value.digest}.json`), 'utf8'));
  const bytes = Buffer.from(JSON.stringify({ ...manifest, platform: { ...manifest.platform, ...change } }));
  await writeFile(join(world.store, `manifests/${sha256(bytes)}.json`), bytes);
  await snapshots.put(name, { ...value, name, digest: sha256(bytes) }, 0);
}

test('a snapshot of a richer CPU or a later VMM is refused by name, and the running VM is unharmed', async () => {
  await asIfFrom('richer', { cpuFeatures: ['aes', 'future-1', 'future-2'] });
  await asIfFrom('later', { version: '100.1.0' });
  await world.fork('modest');
  const lacks = { code: 'incompatible', message: /CPU lacks future-1, future-2\..*--boot/ };
  await assert.rejects(world.client.create('hopeful', { snapshot: 'richer' }), lacks);
  await assert.rejects(world.client.restore('modest', { snapshot: 'richer' }), lacks);
  await assert.rejects(world.client.restore('modest', { snapshot: 'later' }), {
    code: 'incompatible',
    message: /100\.1/,
  });
  assert.equal((await world.ask('modest')).count, 1);
});

test('a host does not start over a running VM of a driver that it lacks, and so loses nothing', async () => {
  const { generation } = await world.fork('foreign');
  await world.ask('foreign');
  await world.host.stop('SIGKILL');
  const layoutOf = (driver) => join(world.host.dataDir, 'machines', generation.token, `${driver}.json`);
  await rename(layoutOf(DRIVER), layoutOf('other'));
  await assert.rejects(world.host.start(), /foreign is running on other.*--driver other/);
  await rename(layoutOf('other'), layoutOf(DRIVER));
  await world.host.start();
  assert.equal((await world.ask('foreign')).token, generation.token);
});

test('a host that cannot enforce a policy refuses it, and runs VMs that have none', async () => {
  await world.fork('online');
  await world.ask('online');
  await world.sleep('online');
  await world.host.stop();

  const bin = join(world.folder, 'bin');
  await mkdir(bin);
  await writeFile(join(bin, 'ip'), '#!/bin/sh\necho Operation not permitted >&2; exit 1\n', {
    mode: 0o755,
  });
  const host = await world.addHost(
    (options) => new TestHost(options, ['env', `PATH=${bin}:${process.env.PATH}`]),
  );
  assert.match(host.log, /get no network: a network namespace cannot be made/);
  const refused = { code: 'unsupported', message: /cannot enforce a network policy.*not permitted.*"none"/ };
  await assert.rejects(world.client.create('eager', { network: 'public' }), refused);
  await world.post('vm.inbox.online', 'count', 'waiting');
  await assert.rejects(world.client.restore('online'), refused);
  await assert.rejects(world.ask('online', 'raw late', { wait: '500ms' }), {
    code: 'timeout',
    message: /cannot enforce/,
  });
  assert.deepEqual(await readdir(join(host.dataDir, 'machines')), []);

  assert.equal((await world.client.create('plain')).network, 'none');
  await assert.rejects(world.client.update('plain', { network: ['10.0.0.0/8'] }), refused);
  await world.client.update('online', { network: 'none' });
  assert.equal((await world.outcome('vm.reply.online.waiting')).count, 2);

  // What slept with no network card behind it wakes on a host that has one.
  await world.sleep('online');
  await host.stop();
  await world.host.start();
  await world.client.update('online', { network: 'public' });
  assert.equal((await world.ask('online')).count, 3);
});
