// examples/http-app on real VMs. test/hosts/guest/http-bridge.test.js has the cases of HTTP itself.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { buildHttpApp } from '../../../support/http-app.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null });

test('an Express app is ready in its template, answers messages, and sleeps when it is idle', async () => {
  await buildHttpApp(world);
  const created = await world.client.create('alice', { template: 'http-app', keepalive: '1s' });
  assert.deepEqual(created.http, { port: 8000, path: '/messages' });
  const first = await world.client.send('alice', 'héllo');
  assert.deepEqual(first.json(), { count: 1, text: 'héllo' });
  assert.equal(first.contentType, 'application/json; charset=utf-8');
  await world.asleep('alice');
  assert.deepEqual(await world.ask('alice', { a: 1 }), { count: 2, text: '{"a":1}' });
  assert.equal(await world.sh('alice', 'curl -s localhost:8000'), '{"count":2}');
});
