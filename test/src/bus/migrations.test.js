// On a bare bus. test/system/upgrade/ has what the released build really stored.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { connect } from 'torpor';
import { MIB } from '#dist/schemas/limits.js';
import { Bus } from '#dist/src/bus/bus.js';
import { createStreams } from '#dist/src/bus/streams/create-streams.js';
import { migrate } from '#dist/src/bus/streams/migrations/migrate.js';
import { reshapeStreams } from '#dist/src/bus/streams/migrations/reshape-streams.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { CONFIGS, STREAM, STREAM_NAMES } from '#dist/src/bus/streams/definitions.js';
import { BUS_VERSION, readVersion, versionRecord } from '#dist/src/bus/streams/version.js';
import { torporIn } from '../../support/cli.js';
import { folderFor } from '../../support/folders.js';
import { TestHost } from '../../support/test-host.js';
import { range, until } from '../../support/until.js';
import { cuttingOff } from '../../system/upgrade/cut-off.js';
import { serverFor } from './secured.js';
import { setUpVersion1 } from './version-1.js';

const CURRENT = { format: 1, version: BUS_VERSION };

async function emptyBus(t) {
  const url = await serverFor(t, '');
  const open = (options) => Bus.connect({ url, name: 'test', ...options });
  const bus = await open();
  t.after(() => bus.close());
  const folder = await folderFor(t);
  return {
    ...{ url, bus, open, folder },
    migrate: (options, connect = open) => migrate(connect, { progress() {}, ...options }),
    torpor: (...args) => torporIn(folder, args, { env: { NATS_URL: url } }),
  };
}

async function releasedBus(t, options) {
  const rig = await emptyBus(t);
  await setUpVersion1(rig.bus, options);
  return rig;
}

async function configsOf(bus) {
  const configs = {};
  for await (const { config } of bus.jsm.streams.list()) configs[config.name] = config;
  return configs;
}

async function configsOfNewBus(t) {
  const { bus } = await emptyBus(t);
  await ensureStreams(bus);
  return configsOf(bus);
}

const versionOf = async (bus) => (await readVersion(bus))?.value;

async function renewLease(bus, state, leaseMs = 2000) {
  const found = await bus.hosts.get('h');
  const record = {
    ...{ format: 1, id: 'h', hostname: 'old-1', state, labels: {}, driver: 'qemu', leaseMs, worker: 'w' },
    ...{ memoryMib: 1, freeMib: 1, idleMib: 0, vms: 0, updatedAt: new Date().toISOString() },
  };
  await bus.hosts.put('h', { ...record, beat: (found?.value.beat ?? 0) + 1 }, found?.revision ?? 0);
}

test('hosts that start at once set an empty bus up at the current version, also after one crashed halfway', async (t) => {
  const crashes = [
    () => Promise.resolve(),
    (bus) => createStreams(bus, [STREAM.fleet], 1),
    async (bus) => {
      await createStreams(bus, [STREAM.fleet], 1);
      await versionRecord(bus).put(CURRENT, 0);
      await createStreams(bus, [STREAM.commands], 1);
    },
  ];
  for (const crash of crashes) {
    const { bus } = await emptyBus(t);
    await crash(bus);
    await Promise.all(range(4).map(() => ensureStreams(bus)));
    assert.deepEqual(await versionOf(bus), CURRENT);
    assert.deepEqual(Object.keys(await configsOf(bus)).sort(), [...STREAM_NAMES].sort());
  }
});

test('"torpor migrate" says what it would do, does it, and then has nothing to do', async (t) => {
  const { bus, torpor } = await releasedBus(t);
  const before = await configsOf(bus);
  assert.match(
    (await torpor('migrate', '--dry-run')).stdout,
    /^Would migrate the bus from version 1 to \d+:\n {2}2\. /,
  );
  assert.deepEqual(
    [await configsOf(bus), await readVersion(bus)],
    [before, { value: { format: 1, version: 1 }, revision: 0 }],
  );

  const { from, to, migrations, dryRun } = JSON.parse((await torpor('migrate', '--json')).stdout);
  assert.deepEqual([from, to, migrations.at(-1).version, dryRun], [1, BUS_VERSION, BUS_VERSION, false]);
  assert.deepEqual(await configsOf(bus), await configsOfNewBus(t));
  assert.equal(
    (await torpor('migrate')).stdout,
    `The bus is at version ${BUS_VERSION}, and needs no migration.`,
  );
});

test('a migration sets up an empty bus, and one that the release left half made', async (t) => {
  const expected = await configsOfNewBus(t);
  for (const count of [0, 1]) {
    const { bus, migrate } = await releasedBus(t, { count });
    for (const dryRun of [true, false])
      assert.equal((await migrate({ dryRun })).from, count === 0 ? null : 1);
    assert.deepEqual([await versionOf(bus), await configsOf(bus)], [CURRENT, expected]);
  }
});

test("a migration keeps an operator's limits, and what the streams hold", async (t) => {
  const { bus, migrate } = await releasedBus(t);
  const raised = { max_bytes: 3000 * MIB, max_msgs_per_subject: 50_000 };
  await bus.jsm.streams.update(STREAM.inbox, raised);
  await bus.jsm.streams.update(STREAM.events, { max_msgs: 123_456 });
  await bus.js.publish('vm.inbox.alice', 'waiting');
  await migrate();
  const { config, state } = await bus.jsm.streams.info(STREAM.inbox);
  assert.deepEqual([config.max_bytes, config.max_msgs_per_subject, state.messages], [3000 * MIB, 50_000, 1]);
  assert.equal((await configsOf(bus))[STREAM.events].max_msgs, 123_456);
});

test('a limit that Torpor changes follows, unless an operator raised it further, and subjects can swap streams', async (t) => {
  const { max_bytes: wanted } = new Map(CONFIGS).get(STREAM.logs);
  for (const [earlier, actual, expected] of [
    [wanted / 4, wanted / 4, wanted],
    [wanted / 4, wanted / 2, wanted],
    [wanted / 4, wanted * 2, wanted * 2],
    [wanted * 2, wanted * 2, wanted],
    [wanted * 2, -1, -1],
  ]) {
    const { bus } = await emptyBus(t);
    await createStreams(bus, [STREAM.fleet], 1);
    await bus.jsm.streams.add({ name: STREAM.logs, subjects: ['event.*.*.*'], max_bytes: actual });
    await bus.jsm.streams.add({ name: STREAM.events, subjects: ['torpor.log.*'] });
    for (let run = 0; run < 2; run++) await reshapeStreams(bus, { [STREAM.logs]: { max_bytes: earlier } }, 1);
    const { max_bytes, subjects } = (await configsOf(bus))[STREAM.logs];
    assert.deepEqual([max_bytes, subjects], [expected, ['torpor.log.*']]);
  }
});

test('a control stream that one VM had filled does not stop the migration', async (t) => {
  const { bus, migrate } = await releasedBus(t);
  await bus.jsm.streams.update(STREAM.control, { max_bytes: MIB });
  const body = { vm: 'stalled', command: ['cat'], stdin: 'x'.repeat(500 * 1024) };
  for (const seq of range(2)) {
    const cause = { id: `exec-${seq}`, position: { seq, timeUs: seq } };
    const entry = { format: 1, cause, command: { subject: 'vm.exec', body } };
    await bus.js.publish('torpor.control.stalled', JSON.stringify(entry));
    await bus.js.publish('vm.exec', JSON.stringify(body));
  }
  await migrate();
  assert.equal((await bus.jsm.streams.info(STREAM.control)).state.messages, 4);
});

test('of migrations that start at once, one runs and all succeed', async (t) => {
  const { bus, migrate } = await releasedBus(t);
  const reports = await Promise.all(range(4).map(() => migrate()));
  assert.deepEqual(reports.map(({ from }) => from).sort(), [1, BUS_VERSION, BUS_VERSION, BUS_VERSION]);
  assert.deepEqual([await versionOf(bus), await configsOf(bus)], [CURRENT, await configsOfNewBus(t)]);
});

test('after a crash in a migration no host serves, and another process takes it over', async (t) => {
  const { bus, open, migrate } = await releasedBus(t);
  await assert.rejects(
    migrate(
      {},
      cuttingOff(2, () => {}, open),
    ),
    /cut off/,
  );
  await assert.rejects(ensureStreams(bus), { code: 'incompatible', message: /run "torpor migrate" again/ });
  const said = [];
  assert.equal((await migrate({ progress: (text) => said.push(text) })).from, 1);
  assert.match(said[0], /another process/);
  assert.deepEqual([await versionOf(bus), await configsOf(bus)], [CURRENT, await configsOfNewBus(t)]);
});

test('a host that renews its lease blocks a migration, and one that has died does not', async (t) => {
  const { bus, migrate } = await releasedBus(t);
  for (const state of ['serving', 'drained']) {
    await renewLease(bus, state);
    await assert.rejects(migrate({ progress: () => void renewLease(bus, state) }), {
      code: 'conflict',
      message: /The host h on old-1 is running.*Stop every host/,
    });
    assert.deepEqual(await versionOf(bus), { format: 1, version: 1 });
  }
  assert.equal((await migrate()).from, 1);
});

test("a host that migrates its own bus does not wait for its own earlier worker's lease", async (t) => {
  const { bus, migrate } = await releasedBus(t);
  await renewLease(bus, 'serving', 3_600_000);
  assert.equal((await migrate({ ownHost: 'h', signal: AbortSignal.timeout(60_000) })).from, 1);
});

test('a host waits on a bus that is behind, and messages wait with it', async (t) => {
  const { url, folder, migrate } = await releasedBus(t);
  const host = new TestHost({ url, dataDir: join(folder, 'host'), model: {} });
  const joined = host.start();
  const client = await connect({ url });
  try {
    await until('the host says why it waits', () =>
      /at version 1,.*torpor migrate.*This host waits/.test(host.log),
    );
    await assert.rejects(client.list(), { code: 'incompatible', message: /torpor migrate/ });
    const id = await client.post('alice', 'count', { template: 'default' });
    await migrate();
    await joined;
    assert.ok((await client.reply('alice', id)).json());
  } finally {
    await Promise.all([client.close(), host.stop('SIGKILL')]);
  }
});

test('a bus that is ahead is left alone by a host, a migration and a collection', async (t) => {
  const { bus, torpor } = await emptyBus(t);
  await ensureStreams(bus);
  const later = { format: 1, version: BUS_VERSION + 1, unknown: true };
  await versionRecord(bus).put(later, (await readVersion(bus)).revision);
  await bus.jsm.streams.delete(STREAM.logs);

  const [stop, said] = [new AbortController(), []];
  const onWait = (message) => {
    said.push(message);
    stop.abort();
  };
  await assert.rejects(ensureStreams(bus, { onWait, signal: stop.signal }), { name: 'AbortError' });
  for (const args of [['migrate'], ['store', 'gc']]) said.push((await torpor(...args)).stderr);
  for (const text of said) assert.match(text, /is at version \d+, and this release .* Upgrade Torpor here/);
  assert.deepEqual([await versionOf(bus), STREAM.logs in (await configsOf(bus))], [later, false]);
});
