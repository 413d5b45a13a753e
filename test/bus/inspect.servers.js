import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Bus } from '#dist/src/bus/bus.js';
import { inspectBus, judgeServer } from '#dist/src/bus/inspect.js';
import { ensureStreams } from '#dist/src/bus/streams.js';
import { currentServer } from '../support/cluster.js';
import { serverFor } from './secured.js';

const LENDING = `
  accounts {
    A { jetstream: enabled, users: [{ user: a, password: a }]
        imports: [{ service: { account: SYS, subject: "$SYS.REQ.SERVER.PING.VARZ" }, to: "torpor.bus.settings" }] }
    SYS { exports: [{ service: "$SYS.REQ.SERVER.PING.VARZ", response_type: stream }] }
  }
  system_account: SYS`;

async function busOn(t, settings, options = {}) {
  const url = await serverFor(t, settings, options);
  const bus = await Bus.connect({ url: `a:a@${url}`, name: 'test', onTrouble() {} });
  t.after(() => bus.close());
  return bus;
}

test('a version is judged by what it can lose', () => {
  const judge = (version, isCluster) => judgeServer({ name: 'n', version }, isCluster).join('\n');
  for (const version of ['2.9.3', '2.9.20'])
    assert.throws(() => judge(version, true), { code: 'unsupported' });
  assert.match(judge('2.9.10', false), /^[^\n]*syncs once a minute[^\n]*$/);
  assert.match(judge('2.9.21', true), /syncs once a minute.*\n.*can lose a stream/);
  assert.match(judge('2.10.22', true), /^A cluster .* can lose a stream/);
  assert.equal(judge('2.10.0', false) + judge('2.10.23', true) + judge('2.12.0-RC.1', true), '');
});

test('a lazy sync is reported where the bus tells of it', async (t) => {
  const program = currentServer();
  const lazy = await inspectBus(await busOn(t, LENDING, { program }));
  assert.match(lazy.join('\n'), /^[^\n]*Set "sync_interval: always"[^\n]*$/);
  const denying = 'authorization { users: [{ user: a, password: a, permissions: { publish: "x" } }] }';
  for (const settings of ['', denying])
    assert.deepEqual(await inspectBus(await busOn(t, settings, { program })), []);
});

test('one server keeps one replica, and says so if more are asked for', async (t) => {
  const bus = await busOn(t, '');
  await assert.rejects(ensureStreams(bus, { replicas: 3 }), { code: 'unsupported', message: /--replicas/ });
  await assert.rejects(ensureStreams(bus, { replicas: 0 }), { code: 'invalid_request' });
  await ensureStreams(bus);
  assert.equal((await bus.jsm.streams.info('TORPOR_INBOX')).config.num_replicas, 1);
});

test('a bus with no room for the streams says so', async (t) => {
  const bus = await busOn(t, '', { jetstream: 'max_file_store: 1GB' });
  await assert.rejects(ensureStreams(bus), { code: 'disk_full', message: /max_file_store/ });
});
