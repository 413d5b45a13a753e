import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startFleet } from '../../../support/model-fleet.js';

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
