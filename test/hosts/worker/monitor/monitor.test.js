import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startFleet } from '../../../support/model-fleet.js';
import { until } from '../../../support/until.js';

test('a host says that it is ready, and reports its own metrics and those of the bus', async (t) => {
  const world = await startFleet(t, { listen: '0' });
  const visit = (path) => fetch(`http://127.0.0.1:${world.host.port}${path}`);
  await world.client.create('steady', { keepalive: 'never', checkpoint: 'never' });
  await world.ask('steady');

  assert.equal((await visit('/readyz')).status, 200);
  assert.equal((await visit('/other')).status, 404);
  const metrics = await (await visit('/metrics')).text();
  assert.match(metrics, /^torpor_ready 1$/m);
  assert.match(metrics, /^torpor_host_vms\{state="\w+"\} 1$/m);
  assert.match(metrics, /^torpor_restore_seconds_count\{reason="create",phase="total"\} 1$/m);
  assert.match(metrics, /^torpor_queue_messages\{queue="dead"\} 0$/m);
});

test('the metrics have the latency and the outcome of each message, and each failed attempt', async (t) => {
  const world = await startFleet(t, { listen: '0' });
  const read = async (series) => {
    const lines = (await (await fetch(`http://127.0.0.1:${world.host.port}/metrics`)).text()).split('\n');
    return Number(lines.find((line) => line.startsWith(`torpor_${series} `))?.split(' ')[1]);
  };
  assert.equal(await read('messages_total{outcome="agent_failed"}'), 0);
  await world.client.create('alice', { keepalive: 'never', timeout: '1s', maxAttempts: 2 });
  await world.ask('alice', 'count', { id: 'once' });
  await world.ask('alice', 'count', { id: 'once' });
  await assert.rejects(world.ask('alice', 'fail'), { code: 'agent_failed' });
  await assert.rejects(world.ask('alice', 'hang'), { code: 'timeout' });
  await assert.rejects(world.ask('nobody'), { code: 'not_found' });
  await until('the last is counted', () => read('messages_total{outcome="not_found"}'));

  const expected = {
    'messages_total{outcome="answered"}': 1,
    'messages_total{outcome="agent_failed"}': 1,
    'messages_total{outcome="timeout"}': 1,
    'failed_attempts_total{code="agent_failed"}': 1,
    'failed_attempts_total{code="timeout"}': 2,
    'message_seconds_count{phase="queue"}': 4,
    'message_seconds_count{phase="attempt"}': 4,
    'message_seconds_count{phase="total"}': 1,
  };
  for (const [series, value] of Object.entries(expected)) assert.equal(await read(series), value, series);
  assert.ok((await read('message_seconds_sum{phase="attempt"}')) >= 1.9);
});
