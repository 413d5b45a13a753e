// Each client reads the log of webhook deliveries as the TypeScript SDK does, and has a gateway replay one.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { positionKey } from '#dist/schemas/records/position.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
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

testClients(
  world,
  'an answer is pending until its reply is stored, and gone once that is removed',
  async (client, { t }) => {
    const [vm, id] = [randomUUID(), randomUUID()];
    await world.client.create(vm);
    await world.client.post(vm, 'wait go');
    const { id: message } = await (await hookFor(t, world, [{ vm }])).send({}, { id });
    const stateNow = async () => (await client.webhooks.read(id)).answer.state;
    // The bus as it is between a host's two writes.
    const { position } = await new Stream(world.bus, 'TORPOR_INBOX').last(`vm.inbox.${vm}`);
    const usedId = JSON.stringify({ format: 1, receipt: positionKey(position) });
    await world.bus.js.publish(`torpor.id.reply.${vm}.${message}`, usedId);
    assert.equal(await stateNow(), 'pending');

    await world.client.signal(vm, 'go');
    await world.ask(vm);
    assert.equal(await stateNow(), 'answered');
    const replies = new Stream(world.bus, 'TORPOR_REPLIES');
    await replies.delete((await replies.last(`vm.reply.${vm}.${message}`)).position.seq);
    assert.equal(await stateNow(), 'gone');
  },
);
