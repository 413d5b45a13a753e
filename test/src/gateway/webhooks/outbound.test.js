import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { HTTP } from 'cloudevents';
import { Webhook } from 'standardwebhooks';
import { startFleet } from '../../../support/model-fleet.js';
import { gatewayFor } from '../../../support/gateway.js';
import { until } from '../../../support/until.js';
import { SECRET } from './senders.js';

test('chosen events, replies and outbox messages are delivered signed, retried, and kept while no gateway runs', async (t) => {
  const world = await startFleet(t);
  const [tries, received, plain] = [new Set(), new Map(), new Map()];
  const receive = async (request, response) => {
    const [headers, body] = [request.headers, await text(request)];
    const event = new Webhook(SECRET).verify(body, headers);
    const id = headers['webhook-id'];
    if (request.url === '/plain') {
      plain.set(id, { headers, body });
      return response.end();
    }
    if (tries.has(id)) received.set(id, { headers, body, event });
    response.writeHead(tries.has(id) ? 204 : 500).end();
    tries.add(id);
  };
  const server = createServer((request, response) => void receive(request, response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  const target = {
    url: `http://127.0.0.1:${server.address().port}`,
    secret: { env: 'SECRET' },
    events: 'vm.created',
    replies: true,
    outbox: true,
    vms: 'a*',
  };
  const old = { ...target, url: `${target.url}/plain`, contentType: 'application/json' };
  const start = () => gatewayFor(t, world, { outbound: { crm: target, old } }, { SECRET });

  await world.ask('a-earlier', 'count', { template: 'default' });
  await (await start()).close();
  const traceparent = `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`;
  for (const vm of ['bob', 'alice'])
    await world.ask(vm, 'count', { template: 'default', id: 'm1', traceparent });
  await world.post('vm.outbox.alice', 'unasked', 'o1');
  const gateway = await start();
  await until('all three have come', () => received.size >= 3 && plain.size >= 3);
  await gateway.close();

  const events = [...received.values()]
    .map(({ event }) => event)
    .sort((a, b) => a.type.localeCompare(b.type));
  assert.deepEqual(
    events.map(({ type, subject, data, ...event }) => [type, subject, data.text, event.traceparent]),
    [
      ['torpor.message.answered', 'alice', '["m1"]', traceparent],
      ['torpor.outbox.sent', 'alice', 'unasked', undefined],
      ['torpor.vm.created', 'alice', undefined, traceparent],
    ],
  );
  assert.deepEqual(
    events[2],
    (await world.events()).find(({ id }) => id === events[2].id),
  );
  for (const [id, { headers, body, event }] of received) {
    const read = HTTP.toEvent({ headers, body });
    assert.deepEqual([read.validate(), JSON.parse(String(read))], [true, event]);
    assert.deepEqual([plain.get(id).headers['content-type'], plain.get(id).body], ['application/json', body]);
  }
  assert.equal(tries.size, 3);
});

test('a subscription keeps its order through a failure, and resumes where it stopped, also after a restart of the bus', async (t) => {
  const world = await startFleet(t);
  const [heard, errors] = [[], []];
  const handle = ({ subject }, { attempt }) => {
    if (subject === 'a' && attempt === 1) throw new Error('not yet');
    heard.push(subject);
  };
  const subscribe = () =>
    world.client.subscribe('mine', handle, {
      type: 'vm.created',
      onError: (error) => errors.push(error.message),
    });
  for (const vm of ['a', 'b']) await world.client.create(vm);
  const first = await subscribe();
  await until('both are heard', () => heard.length === 2);
  await first.close();

  await world.client.create('c');
  const second = await subscribe();
  await until('the next is heard', () => heard.length === 3);
  await until(
    'that is acknowledged',
    async () => (await world.bus.jsm.consumers.info('TORPOR_EVENTS', 'user-mine')).num_ack_pending === 0,
  );
  await world.server.stop();
  await world.startBus();
  await world.client.create('d');
  await until('it goes on', () => heard.includes('d'));
  await second.close();
  assert.deepEqual([heard, errors], [['a', 'b', 'c', 'd'], ['not yet']]);
  await assert.rejects(world.client.subscribe('mine', handle), { code: 'conflict' });
  assert.deepEqual(
    [await world.client.unsubscribe('mine'), await world.client.unsubscribe('mine')],
    [true, false],
  );
});
