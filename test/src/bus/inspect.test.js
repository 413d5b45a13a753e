import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Bus } from '#dist/src/bus/bus.js';
import { inspectBus, isSupportedServer } from '#dist/src/bus/connection/inspect.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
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

test('2.10.27 is the oldest supported version', () => {
  for (const version of ['2.9.10', '2.9.29', '2.10.3', '2.10.26', '0'])
    assert.ok(!isSupportedServer(version));
  for (const version of ['2.10.27', '2.10.100', '2.12.0-RC.1', '3.0.0'])
    assert.ok(isSupportedServer(version));
});

test('a lazy sync is reported, and so is a setting that the bus does not show', async (t) => {
  const lazy = await inspectBus(await busOn(t, LENDING));
  assert.match(lazy.join('\n'), /^[^\n]*before it syncs them.*Set "sync_interval: always"[^\n]*$/);
  const syncing = { jetstream: 'sync_interval: always' };
  assert.deepEqual(await inspectBus(await busOn(t, LENDING, syncing)), []);
  const denying = 'authorization { users: [{ user: a, password: a, permissions: { publish: "x" } }] }';
  for (const settings of ['', denying])
    assert.match(String(await inspectBus(await busOn(t, settings))), /does not show whether/);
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
