// An event that comes again, from its provider or by a replay.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { toHeaders } from '#dist/src/bus/storage/stream.js';
import { modelHost } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { ended, hookFor, inboxOf } from './hooked.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });
const seenBy = async (vm) => (await world.ask(vm)).slice(0, -1);
const noLetters = (vm) =>
  until('no letter is left', async () => (await world.client.listLetters(vm)).length === 0);

test('a redelivery tries a dead-lettered message again, until it has been answered', async (t) => {
  const { send, entries } = await hookFor(t, world, [{ vm: 'late' }]);
  const redeliver = async () => ({ ...(await send({}, { id: 'd1' })), ...(await ended(world, 'd1')).answer });
  const first = await redeliver();
  assert.deepEqual([first.state, first.error.code], ['failed', 'not_found']);
  const second = await redeliver();
  assert.deepEqual([second.status, second.id, second.state], [202, `again-${first.letter}`, 'failed']);
  await until('only the new letter is left', async () => {
    const letters = await world.client.listLetters('late');
    return letters.map(({ letter }) => letter).join() === second.letter;
  });

  await world.client.create('late');
  const third = await redeliver();
  assert.deepEqual([third.state, (await redeliver()).id], ['answered', third.id]);
  assert.equal((await inboxOf(world, 'late'))[0]['Torpor-Original-Id'], first.id, 'effects keep their keys');
  assert.deepEqual(await seenBy('late'), [third.id]);
  await noLetters('late');
  const all = await entries(4);
  assert.deepEqual(
    all.map(({ outcome, retries }) => `${outcome} ${retries ?? 0}`),
    ['sent 0', 'retried 1', 'retried 2', 'repeat 2'],
  );
  const { answer, laterAnswer } = await world.client.webhooks.read(all[0].entry);
  assert.deepEqual([answer.state, laterAnswer], ['failed', { message: third.id, state: 'answered' }]);
});

test('redeliveries at two gateways and a resend of the letter make one try', async (t) => {
  const one = await hookFor(t, world, [{ vm: 'raced' }]);
  const other = await hookFor(t, world, [{ vm: 'raced' }], { name: one.name });
  await one.send({}, { id: 'd2' });
  const { letter } = (await ended(world, 'd2')).answer;
  await world.client.create('raced');
  // The letter may be gone before the resend reads it.
  const resent = world.client
    .resendLetter('raced', letter)
    .catch(({ code }) => assert.equal(code, 'not_found'));
  await Promise.all([resent, ...range(3).flatMap(() => [one.send({}), other.send({})])]);
  assert.deepEqual(await seenBy('raced'), [`again-${letter}`]);
  await noLetters('raced');
});

test('a redelivery does nothing once the letter was resent and answered, or the message was cancelled', async (t) => {
  const { send } = await hookFor(t, world, [{ vm: 'mended' }]);
  await send({}, { id: 'd3' });
  const { letter } = (await ended(world, 'd3')).answer;
  await world.client.create('mended');
  const resent = await world.client.resendLetter('mended', letter);
  await world.client.reply('mended', resent);
  assert.equal((await send({})).id, resent);

  await world.client.post('mended', 'hang', { id: 'hang' });
  const { id } = await send({ n: 2 }, { id: 'd4' });
  for (const message of [id, 'hang']) await world.client.cancel('mended', { message });
  await send({ n: 2 }, { id: 'd4' });
  const { outcome, answer } = await ended(world, 'd4');
  assert.deepEqual([outcome, answer.state, await seenBy('mended')], ['repeat', 'cancelled', [resent]]);
});

test('a failed message is tried again although its reply is gone, and a failed signal is too', async (t) => {
  const routes = [{ types: 'go', vm: 'waiter', signal: { key: 'go' } }, { vm: 'waiter' }];
  const { send } = await hookFor(t, world, routes);
  const { id } = await send({ n: 1 }, { id: 'd5' });
  await send({ n: 2 }, { id: 'd6', event: 'go' });
  for (const each of ['d5', 'd6']) assert.equal((await ended(world, each)).answer.state, 'failed');
  await world.bus.jsm.streams.purge('TORPOR_REPLIES', { filter: `vm.reply.waiter.${id}` });
  await world.client.create('waiter');
  await send({ n: 1 }, { id: 'd5' });
  await send({ n: 2 }, { id: 'd6', event: 'go' });
  for (const each of ['d5', 'd6']) {
    const { outcome, answer } = await ended(world, each);
    assert.deepEqual([outcome, answer.state], ['retried', 'answered']);
  }
  await send({ n: 2 }, { event: 'go' });
  await world.ask('waiter', 'wait go');
  assert.equal((await world.events('waiter', 'vm.signalled')).length, 1);
});

test('redeliveries give up after 20 retries, and a replay still tries', async (t) => {
  const { send } = await hookFor(t, world, [{ vm: 'never' }]);
  const outcomes = [];
  while (outcomes.length < 22) {
    await send({}, { id: `try-${outcomes.length}` });
    outcomes.push((await ended(world, `try-${outcomes.length}`)).outcome);
  }
  assert.deepEqual(outcomes, ['sent', ...Array(20).fill('retried'), 'repeat']);
  assert.equal((await world.client.webhooks.replay('try-21')).outcome, 'retried');
});

test('after the routes have changed, an answered event goes to no other VM, and a failed one does', async (t) => {
  const { send, reroute } = await hookFor(t, world, [
    { where: { n: 1 }, vm: 'before', template: 'default' },
    { vm: 'misspelt' },
  ]);
  const answered = await send({ n: 1 }, { id: 'd7' });
  await send({ n: 2 }, { id: 'd8' });
  await Promise.all([ended(world, 'd7'), ended(world, 'd8')]);
  await reroute({ vm: 'after', template: 'default' });
  assert.deepEqual(await send({ n: 1 }), answered);
  const { id } = await send({ n: 2 });
  assert.deepEqual(await seenBy('after'), [id]);
  await noLetters('misspelt');
});

test("a replay takes today's routes, and the provider's redelivery after it is a repeat", async (t) => {
  const { send, reroute, gateway } = await hookFor(t, world, [{ types: 'push', ignore: true }]);
  const { webhooks } = world.client;
  const payload = { text: 'é'.repeat(700_000) };
  assert.equal((await send(payload, { id: 'r1' })).status, 200);
  await until('the payload is kept', async () => (await webhooks.read('r1').catch(() => ({}))).payload);
  const { entry } = await webhooks.read('r1');
  assert.deepEqual(await webhooks.replay('r1'), { outcome: 'no_route' });

  await reroute({ types: 'issues', vm: 'added', template: 'default' });
  const first = await webhooks.replay(entry);
  const { replayOf, replayedBy, payload: kept } = await ended(world, 'r1');
  assert.deepEqual(
    [first.outcome, replayOf, JSON.parse(Buffer.from(kept).toString())],
    ['sent', entry, payload],
  );
  const [created] = await world.events('added', 'vm.created');
  assert.deepEqual([replayedBy.type, created.authtype, created.authid], ['user', 'user', replayedBy.id]);
  assert.equal((await send(payload)).id, first.message);

  const second = await webhooks.replay(entry);
  assert.deepEqual(await seenBy('added'), [first.message, second.message]);
  const headers = (await inboxOf(world, 'added')).find((each) => each['Torpor-Id'] === second.message);
  assert.deepEqual(
    [headers['Torpor-Original-Id'], headers['Torpor-Webhook-Id'], headers['Torpor-Webhook-Type']],
    [first.message, 'r1', 'issues'],
  );

  await world.bus.jsm.streams.purge('TORPOR_PAYLOADS', { keep: 1 });
  await assert.rejects(webhooks.replay(entry), { code: 'not_found', message: /no longer has the payload/ });
  await gateway.reloadWith({});
  await assert.rejects(webhooks.replay(entry), {
    code: 'no_host',
    message: /No running gateway has the webhook/,
  });
});

test("neither a forged request nor another webhook's event can be replayed", async (t) => {
  const [one, other] = [await hookFor(t, world, [{ ignore: true }]), await hookFor(t, world, [{ vm: 'a' }])];
  await one.send({}, { id: 'forged', secret: 'another' });
  await one.send({}, { id: 'signed' });
  const [, { entry }] = await one.entries(2);
  await assert.rejects(world.client.webhooks.replay('forged'), { code: 'invalid_request' });
  await assert.rejects(world.bus.live.webhook(other.name).request({ entry }), { code: 'not_found' });
});

test("a replay that only claims a sender is the webhook's", async (t) => {
  const { send, reroute, name } = await hookFor(t, world, [{ ignore: true }]);
  await send({}, { id: 'claimed' });
  const { entry } = await until('the payload is kept', async () => {
    const details = await world.client.webhooks.read('claimed');
    return details.payload && details;
  });
  await reroute({ vm: 'claimed', template: 'default' });
  const headers = toHeaders([['Torpor-Sender', 'api_key root']]);
  await world.bus.nc.request(`live.webhook.${name}`, JSON.stringify({ entry }), { headers, timeout: 15_000 });
  const { replayedBy } = await ended(world, 'claimed');
  const [created] = await world.events('claimed', 'vm.created');
  assert.deepEqual([replayedBy, created.authtype, created.authid], [undefined, 'webhook', name]);
});

test('an event that the bus did not take is logged with the reason, and can be replayed', async (t) => {
  const { send, entries, reroute } = await hookFor(t, world, [{ vm: 'keyed', signal: { key: '{key}' } }]);
  assert.equal((await send({ key: 'k'.repeat(300) }, { id: 'r2' })).status, 400);
  const [{ outcome, error, answer }] = await entries(1);
  assert.deepEqual([outcome, error.code, answer], ['not_stored', 'invalid_request', undefined]);
  await until('the payload is kept', async () => (await world.client.webhooks.read('r2')).payload);
  await reroute({ vm: 'keyed', template: 'default' });
  const { message } = await world.client.webhooks.replay('r2');
  assert.deepEqual(await seenBy('keyed'), [message]);
});
