import assert from 'node:assert/strict';
import { test } from 'node:test';
import { modelHost } from '../../../support/model-fleet.js';
import { gatewayFor } from '../../../support/gateway.js';
import { range } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { deliver, hookOf, SECRET, senders } from './senders.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });
const ROUTES = [
  { types: 'star', ignore: true },
  { types: 'push', vm: 'deployer', template: 'default' },
  { vm: { name: 'pool', pool: 1000 }, template: 'default' },
];

/** Gives a function that delivers to a new gateway, and gives what that stored. */
async function hook(t) {
  const gateway = await gatewayFor(
    t,
    world,
    { webhooks: { github: hookOf('github', ...ROUTES) } },
    { SECRET },
  );
  return async (payload, options) => {
    const { text } = await deliver(gateway, 'github', senders.github(payload, options));
    return text === 'pong' ? [] : JSON.parse(text).stored;
  };
}

test('a signed GitHub body is handled once, under any delivery id or event name, at any gateway', async (t) => {
  const [send, sendToAnother] = [await hook(t), await hook(t)];
  const stored = await send({ action: 'opened' });
  for (const event of ['issues', 'push', 'ping', ''])
    assert.deepEqual(await sendToAnother({ action: 'opened' }, { event }), stored, event);
  const [{ vm, id }] = stored;
  assert.deepEqual(await world.ask(vm, 'count', { id: 'next' }), [id, 'next']);
  assert.equal((await world.client.list()).length, 1);
});

test('a body that was ignored, or was a ping, reaches no VM under another name', async (t) => {
  const send = await hook(t);
  for (const event of ['star', 'ping']) {
    await send({ of: event }, { event });
    assert.deepEqual(await send({ of: event }, { event: 'push' }), []);
  }
});

test('a body is still refused once its VM has forgotten the id', async (t) => {
  const send = await hook(t);
  const [{ vm, id }, ...more] = await send({ action: 'old' });
  assert.deepEqual([(await world.client.reply(vm, id)).json(), more], [[id], []]);
  const laterMs = Date.now() + 8 * 86_400_000;
  const { mock } = t.mock.method(Date, 'now', () => laterMs);
  assert.deepEqual(await send({ action: 'old' }).finally(() => mock.restore()), []);
});

test('only the newest bodies are remembered', async () => {
  for (const number of range(9)) await world.bus.webhookBodies.record(`body-${number}`, 'first', 3);
  const { state } = await world.bus.jsm.streams.info('TORPOR_GATEWAY', { subjects_filter: 'torpor.hook.*' });
  assert.deepEqual(
    Object.keys(state.subjects).sort(),
    [7, 8, 9].map((number) => `torpor.hook.body-${number}`),
  );
});
