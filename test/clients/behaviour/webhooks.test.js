// Each client reads the log of webhook deliveries as the TypeScript SDK does, and has a gateway replay one.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { ended, hookFor } from '../../src/gateway/webhooks/hooked.js';
import { modelHost } from '../../support/model-fleet.js';
import { range, until } from '../../support/until.js';
import { useWorld } from '../../support/world.js';
import { testClients } from '../support/clients.js';
import { plain } from '../support/world.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });

/** Python gives a time to the microsecond. */
const comparable = (delivery) => ({ ...plain(delivery), receivedAt: Date.parse(delivery.receivedAt) });

testClients(world, 'deliveries are listed, read and replayed', async (client, { t }) => {
  const [vm, id] = [randomUUID(), randomUUID()];
  const route = { vm, where: { wanted: true }, template: 'missing', options: { env: { KEY: 'private' } } };
  const { name: hook, send, reroute } = await hookFor(t, world, [route]);
  await send({ wanted: true }, { id });
  const { answer } = await ended(world, id);
  for (const number of range(5)) await send({ number }, { id: `${id}-${number}` });
  await send({}, { id, secret: 'wrong' });

  const { entry: before } = (await world.client.webhooks.list({ hook }))[2];
  for (const filter of [{}, { id }, { outcome: 'no_route', limit: 2 }, { before }, { since: '1h' }]) {
    const expected = await world.client.webhooks.list({ hook, ...filter });
    assert.ok(expected.length >= 2);
    assert.deepEqual(
      (await client.webhooks.list({ hook, ...filter })).map(comparable),
      expected.map(comparable),
    );
  }
  assert.doesNotMatch(JSON.stringify(await client.readLetter(vm, answer.letter)), /private/);

  const { entry } = await client.webhooks.read(id);
  await reroute({ vm, template: 'default' });
  const replayed = await client.webhooks.replay(id, { hook });
  assert.deepEqual([replayed.outcome, replayed.message], ['retried', `again-${answer.letter}`]);
  const details = await until('the replay is answered', async () => {
    const found = await client.webhooks.read(entry);
    return found.laterAnswer && found;
  });
  assert.deepEqual(
    [details.answer.state, details.laterAnswer.state, String(Buffer.from(details.payload))],
    ['failed', 'answered', '{"wanted":true}'],
  );
  assert.deepEqual(JSON.parse(Buffer.from(details.reply.data)), [replayed.message]);
  const [{ replayedBy }] = await client.webhooks.list({ hook, outcome: 'retried' });
  assert.deepEqual(replayedBy, { type: 'user', id: 'torpor' });

  await assert.rejects(client.webhooks.read('unheard-of'), { code: 'not_found' });
  for (const filter of [{ outcome: 'lost' }, { hook: '*' }, { limit: 1001 }, { before: 'x' }])
    await assert.rejects(client.webhooks.list(filter), { code: 'invalid_request' });
});
