import assert from 'node:assert/strict';
import { cp, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { torporIn } from '../../../support/cli.js';
import { folderFor } from '../../../support/folders.js';
import { range, until } from '../../../support/until.js';
import { modelHost, startFleet, VM_MIB } from '../../../support/model-fleet.js';

const visit = ({ port }, path) => fetch(`http://127.0.0.1:${port}${path}`);

async function metric(host, name) {
  const line = (await (await visit(host, '/metrics')).text())
    .split('\n')
    .find((each) => each.startsWith(`torpor_${name} `));
  return Number(line?.split(' ')[1]);
}

test('a drain waits for the store, moves every VM, and lasts until the host is resumed', async (t) => {
  const world = await startFleet(t, { listen: '0' });
  const { host } = world;
  const torpor = (...args) => torporIn(world.folder, ['host', ...args, '--url', world.url]);
  await world.client.create('steady', { keepalive: 'never', checkpoint: 'never' });
  await world.ask('steady');
  const other = await world.addHost(modelHost({ label: { zone: 'b' } }));
  assert.deepEqual(
    [(await visit(host, '/readyz')).status, await metric(host, 'host_vms{state="running"}')],
    [200, 1],
  );
  assert.equal(await metric(host, 'restore_seconds_count{reason="create",phase="load"}'), 1);
  assert.equal(await metric(host, 'queue_messages{queue="inbox"}'), 1);

  await rename(world.store, `${world.store}-away`);
  const drained = torpor('drain', host.id);
  await until('its upload lags', async () => (await metric(host, 'upload_lag_seconds')) > 0.5);
  await world.hostIs(host, 'draining');
  assert.deepEqual(
    [(await visit(host, '/readyz')).status, (await visit(host, '/healthz')).status],
    [503, 200],
  );
  await rename(`${world.store}-away`, world.store);
  assert.equal((await drained).stdout, `${host.id} is drained`);
  await until('it runs elsewhere, unasked', async () => (await world.hostOf('steady')) === other);
  assert.equal((await world.ask('steady')).length, 2);
  assert.match((await torpor('ls')).stdout, new RegExp(`${other.id}\t.*\tserving\tmodel\t.*\tzone=b`));
  for (const vm of ['a', 'b', 'c']) assert.equal((await world.client.create(vm)).host, other.id);

  assert.equal((await torpor('resume', host.id)).stdout, `${host.id} is serving`);
  assert.equal(await other.stop(), 0, other.log);
  assert.deepEqual([(await world.ask('steady')).length, await world.hostOf('steady')], [3, host]);
  assert.equal((await torpor('drain', other.id)).exitCode, 3);
  assert.deepEqual(
    (await world.events(undefined, 'host.left')).map(({ data }) => data.reason),
    ['drained', 'stopped'],
    other.log,
  );
});

test("a host whose data folder is a copy of another's does not start, and that one's VMs run on", async (t) => {
  const world = await startFleet(t);
  const { generation } = await world.client.create('still');
  const dataDir = join(world.folder, 'copy');
  await cp(world.host.dataDir, dataDir, { recursive: true });
  await assert.rejects(world.addHost(modelHost({ dataDir })), /this data folder is a copy/);
  assert.deepEqual((await world.client.send('still', 'count')).generation, generation);
});

test('a VM that is taken over comes back unasked, even if room must be made for it first', async (t) => {
  const world = await startFleet(t);
  await world.client.create('always', { keepalive: 'never' });
  await world.addHost(modelHost({ memoryMib: VM_MIB, label: { spare: 'yes' } }));
  await world.client.create('idle', { hostLabels: { spare: 'yes' } });
  await world.host.stop('SIGKILL');
  await until(
    'it is recovered',
    async () => (await world.history('always')).at(-1) === 'vm.restored recover',
  );
  assert.equal((await world.history('idle')).at(-1), 'vm.evicted pressure');
});

test('pages list each VM once, also those that are created between them', async (t) => {
  const world = await startFleet(t);
  await world.client.create('model');
  await world.sleep('model');
  const records = world.bus.vms;
  const { value } = await records.get('model');
  const names = range(400).map((number) => `vm-${1000 + number}`);
  await Promise.all(names.map((name) => records.put(name, { ...value, name }, 0)));
  const first = await world.client.listPage({ limit: 300 });
  await records.put('zed', { ...value, name: 'zed' }, 0);
  const second = await world.client.listPage({ after: first.next });
  assert.deepEqual(
    [[...first.vms, ...second.vms].map(({ name }) => name), second.next],
    [['model', ...names, 'zed'], null],
  );
});

test('hosts share an encrypted store, collect it in turn and report it, and the commands check it', async (t) => {
  const storeKey = join(await folderFor(t), 'store.key');
  await writeFile(storeKey, `${'ab'.repeat(32)}\n`);
  const settings = { storeKey, gcEvery: '500ms', listen: '0' };
  const world = await startFleet(t, settings, settings);
  await assert.rejects(world.addHost(modelHost()), /--store-key/);
  await assert.rejects(
    world.addHost(modelHost({ store: join(world.folder, 'other') })),
    /is not the one of this bus/,
  );
  await world.client.create('sleeper');
  const { snapshots } = await world.sleep('sleeper');
  await until('it is counted', async () => (await metric(world.host, 'fleet_vms{state="hibernated"}')) === 1);
  assert.ok((await metric(world.hosts[1], 'stored_bytes')) > 0);

  await Promise.all(world.hosts.map((host) => host.stop()));
  const torpor = (...args) =>
    torporIn(world.folder, ['store', ...args, '--url', world.url, '--store-key', storeKey]);
  for (const args of [['verify'], ['gc', '--dry-run']]) assert.equal((await torpor(...args)).exitCode, 0);
  await writeFile(join(world.store, `manifests/${snapshots.stored}.json`), 'rot');
  const { exitCode, stdout } = await torpor('verify');
  assert.deepEqual([exitCode, stdout.includes('sleeper')], [1, true]);
});
