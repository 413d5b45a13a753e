import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CONTRACT } from '../../../../support/contract.js';
import { until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: CONTRACT.python });
const setTimer = (vm, key, when) => world.ask(vm, { order: 'setTimer', key, when });

test('a timer wakes its sleeping VM once, after a restart of the host and the bus', async () => {
  await world.fork('sleeper');
  await setTimer('sleeper', 'far', { in: '30d' });
  await setTimer('sleeper', 'near', { in: '8s' });
  const { dueAt } = (await world.client.listTimers('sleeper')).find(({ key }) => key === 'near');
  await world.sleep('sleeper');
  await world.host.stop('SIGKILL');
  await world.server.stop();
  await world.startBus();
  await world.host.start();

  await world.outbox('sleeper', 1);
  assert.ok(Date.now() >= Date.parse(dueAt));
  await world.sleep('sleeper');
  assert.deepEqual(
    (await world.outbox('sleeper')).map(({ timer }) => timer),
    ['near'],
  );
  assert.deepEqual(
    (await world.client.listTimers('sleeper')).map(({ key }) => key),
    ['far'],
  );
});

test('a recurring timer wakes its VM again and again until it is deleted, and a fork has none', async () => {
  await world.fork('ticker', { keepalive: '100ms' });
  await setTimer('ticker', 'tick ë', { every: '3s' });
  await world.client.snapshot('ticker', { name: 'ticking' });
  await world.client.create('child', { snapshot: 'ticking' });
  await until(
    'it has been woken twice',
    async () => (await world.history('ticker')).filter((line) => line === 'vm.restored wake').length >= 2,
  );
  const rings = await world.outbox('ticker', 2);
  assert.deepEqual([new Set(rings.map(({ id }) => id)).size, rings[1].timer], [rings.length, 'tick ë']);
  await world.ask('ticker', { order: 'deleteTimer', key: 'tick ë' });
  for (const vm of ['ticker', 'child']) assert.deepEqual(await world.client.listTimers(vm), []);
  assert.deepEqual(await world.outbox('child'), []);
});
