// What the shipped roles let the bus prove about a sender, with a model host and a gateway that each have their own role.
import assert from 'node:assert/strict';
import { generateKeyPairSync, sign } from 'node:crypto';
import { test } from 'node:test';
import { connect } from 'torpor';
import { Bus } from '#dist/src/bus/bus.js';
import { signedText } from '#dist/src/bus/senders/signed-text.js';
import { Stream, toHeaders } from '#dist/src/bus/storage/stream.js';
import { checkEvents } from '../../support/check-events.js';
import { gatewayFor } from '../../support/gateway.js';
import { modelHost } from '../../support/model-fleet.js';
import { startRolesBus } from '../../support/roles-bus.js';
import { until } from '../../support/until.js';
import { World } from '../../support/world.js';
import { apiFor } from '../gateway/rest/http.js';
import { SECRET, senders } from '../gateway/webhooks/senders.js';

const UNPROVEN = { type: 'unknown', id: 'nats' };
const withoutSigners = (roles) => roles.replace(/"torpor\.signer\.[^"]+",?/g, '');
const senderOf = ({ authtype, authid, authclaimed }) =>
  [authtype, authid, authclaimed].filter(Boolean).join(' ');

async function startWithRoles(t, edit = undefined) {
  const server = await startRolesBus(edit);
  const world = new World();
  world.startBus = () => Object.assign(world, { server, url: server.urlOf('admin') });
  const opened = [];
  const keep = async (opening) => {
    opened.push(await opening);
    return opening;
  };
  await world.start(modelHost({ url: server.urlOf('host'), record: ['messages'] }));
  const clientOf = (user) => keep(connect({ url: server.urlOf(user) }));
  const api = await apiFor(t, { ...world, client: await clientOf('gateway') }, { ci: { scopes: ['admin'] } });
  t.after(async () => {
    const events = await world.events();
    await Promise.all(opened.map((each) => each.close()));
    await world.stop();
    checkEvents(events);
  });
  return {
    ...{ world, server, api, clientOf },
    busOf: (user) => keep(Bus.connect({ url: server.urlOf(user), name: user })),
    /** The senders of a VM's events of one type, once there are `count`. */
    sendersOf: (vm, type, count = 1) =>
      until(`${vm} has ${count} of ${type}`, async () => {
        const events = await world.events(vm, type);
        return events.length >= count && events.map(senderOf);
      }),
  };
}

function newKey() {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const key = publicKey.export({ format: 'jwk' }).x;
  return {
    record: JSON.stringify({ format: 1, key }),
    sign(seq, request, timeMs = Date.now()) {
      const signature = sign(null, signedText(request, timeMs), privateKey).toString('base64url');
      return {
        ...request,
        headers: [...request.headers, ['Torpor-Signature', `${seq} ${key} ${timeMs} ${signature}`]],
      };
    },
  };
}

const requestFrom = (claim, id = 'm1') => ({
  subject: 'vm.inbox.alice',
  data: Buffer.from('hello'),
  headers: [
    ['Torpor-Id', id],
    ['Torpor-Sender', claim],
  ],
});

test('each event names the user, token, VM or system that caused it', async (t) => {
  const { world, server, api, clientOf, sendersOf } = await startWithRoles(t);
  const [operator, ci] = [await clientOf('operator'), api.as('ci')];
  await operator.create('alice', { keepalive: 'never', checkpoint: 'never' });
  await operator.evict('alice');
  await (await clientOf('publisher-alice')).send('alice', 'wakes it');
  await (await clientOf('publisher')).send('alice', 'timer 1s');
  assert.deepEqual(await sendersOf('alice', 'message.handled', 3), [
    'user publisher-alice',
    'user publisher',
    'vm alice',
  ]);
  await ci.json(
    'POST /v1/vms/alice/exec',
    { command: ['note', 'x'] },
    { headers: { 'idempotency-key': 'k' } },
  );
  await ci.events('POST /v1/vms/alice/exec', { command: ['note', 'y'] });
  await ci.json('POST /v1/vms/alice/forks', { names: ['bob'] });
  await operator.update('bob', { keepalive: '1s' });
  await assert.rejects(operator.send('alice', 'fail'));
  const [{ letter }] = await until('it is kept', () =>
    operator.listLetters('alice').then((all) => all[0] && all),
  );
  await ci.json(`POST /v1/vms/alice/letters/${letter}/resend`);
  assert.deepEqual(await sendersOf('alice', 'message.deadlettered', 2), ['user operator', 'api_key ci']);
  assert.deepEqual(await sendersOf('bob', 'vm.evicted'), ['system torpor']);
  await operator.signal('alice', 'go');
  await operator.snapshot('alice', { name: 'kept' });
  await operator.restore('alice', { snapshot: 'kept' });
  await ci.json('DELETE /v1/snapshots/kept');
  await operator.cancel('alice', { message: await operator.post('alice', 'hang') });
  await operator.vm('bob').promote({ force: true });
  await ci.json('DELETE /v1/vms/alice');
  await ci.refused(404, 'POST /v1/vms/nobody/evict');
  await operator.drainHost(world.host.id);

  const expected = {
    'alice vm.created': 'user operator',
    'alice vm.evicted': 'user operator',
    'alice exec.started': 'api_key ci',
    'alice exec.finished': 'api_key ci',
    'alice tunnel.opened': 'api_key ci',
    'alice tunnel.closed': 'api_key ci',
    'alice snapshot.taken': 'api_key ci',
    'alice letter.resent': 'api_key ci',
    'alice vm.deleted': 'api_key ci',
    'alice vm.signalled': 'user operator',
    'alice message.cancelled': 'user operator',
    'kept snapshot.deleted': 'api_key ci',
    'bob vm.deleted': 'user operator',
    'bob vm.created': 'api_key ci',
    'bob vm.updated': 'user operator',
    'nobody command.rejected': 'api_key ci',
    [`${world.host.id} host.joined`]: 'system torpor',
    [`${world.host.id} host.left`]: 'user operator',
  };
  for (const [what, sender] of Object.entries(expected))
    assert.equal((await sendersOf(...what.split(' ')))[0], sender, what);
  assert.deepEqual(await sendersOf('alice', 'vm.restored'), [
    'user operator',
    'user publisher-alice',
    'user operator',
    'user operator',
  ]);
  assert.deepEqual(
    (await world.events()).filter(({ authtype }) => authtype === 'unknown'),
    [],
  );
  assert.doesNotMatch(server.log.join(''), /Violation/);
  assert.deepEqual(api.log, []);
});

test("the gateway's role covers webhooks and refusals, and the operator's a replay", async (t) => {
  const { world, server, clientOf, sendersOf } = await startWithRoles(t);
  const operator = await clientOf('operator');
  const webhooks = { github: { provider: 'github', secret: { env: 'HOOK' }, routes: [{ vm: 'alice' }] } };
  const ownRole = { folder: world.folder, client: await clientOf('gateway') };
  const gateway = await gatewayFor(t, ownRole, { webhooks }, { HOOK: SECRET });
  const deliver = async (options) => {
    const request = await senders.github({}, options);
    return (await fetch(`${gateway.url}/hooks/github`, { method: 'POST', ...request })).status;
  };
  await operator.create('alice');
  assert.deepEqual([await deliver({ id: 'first' }), await deliver({ secret: 'wrong' })], [202, 401]);
  assert.deepEqual(await sendersOf('alice', 'message.handled'), ['webhook github']);
  assert.deepEqual(await sendersOf(undefined, 'access.denied'), ['unauthenticated http']);
  await until('both are logged', async () => (await operator.webhooks.list()).length === 2);
  await operator.webhooks.replay('first');
  assert.deepEqual(await sendersOf('alice', 'message.handled', 2), ['webhook github', 'user operator']);
  await gateway.close();
  assert.doesNotMatch(server.log.join(''), /Violation/);
});

test('a signature that is forged, altered, moved or stale proves nothing', async (t) => {
  const { world, busOf, sendersOf } = await startWithRoles(t);
  const publisher = await busOf('publisher');
  const [key, otherKey] = [newKey(), newKey()];
  const { seq } = await publisher.js.publish('torpor.signer.user.publisher', key.record);
  const junk = await publisher.js.publish('torpor.signer.user.publisher', 'not a key');
  const own = requestFrom('user publisher');
  const signed = key.sign(seq, own);
  const host = await busOf('host');
  const senderOfRequest = async (request) => (await host.senders.of(request)).sender;
  assert.deepEqual(await senderOfRequest(signed), { type: 'user', id: 'publisher' });

  const signature = signed.headers.at(-1);
  const unproven = {
    'no signature': own,
    'a malformed one': { ...own, headers: [...own.headers, [signature[0], '1 2 3 4']] },
    'a key that is not stored': otherKey.sign(seq, own),
    'a record that is no key': key.sign(junk.seq, own),
    'a sequence past the end': key.sign(999_999_999_999_999, own),
    'another body': { ...signed, data: Buffer.from('bye') },
    'another VM': { ...signed, subject: 'vm.inbox.bob' },
    'another id': { ...own, headers: [...requestFrom('user publisher', 'm2').headers, signature] },
    'an added header': { ...signed, headers: [...signed.headers, ['Torpor-Template', 'x']] },
    'four days old': key.sign(seq, own, Date.now() - 4 * 86_400_000),
    'four days ahead': key.sign(seq, own, Date.now() + 4 * 86_400_000),
  };
  for (const [what, request] of Object.entries(unproven))
    assert.deepEqual(await senderOfRequest(request), { ...UNPROVEN, claimed: 'user publisher' }, what);
  for (const claimed of ['user operator', 'api_key ci', 'system torpor'])
    assert.deepEqual(await senderOfRequest(key.sign(seq, requestFrom(claimed))), { ...UNPROVEN, claimed });

  // An exact copy has the same id, so it does no work.
  await world.client.create('alice');
  const plain = { ...own, headers: [] };
  for (const { subject, data, headers } of [
    signed,
    signed,
    key.sign(seq, requestFrom('api_key ci', 'm3')),
    plain,
  ])
    await publisher.js.publish(subject, data, { headers: toHeaders(headers) });
  assert.deepEqual(await sendersOf('alice', 'message.handled', 3), [
    'user publisher',
    'unknown nats api_key ci',
    'unknown nats',
  ]);
});

test('a reply subject or a consumer puts neither a key nor an event where its user may not publish', async (t) => {
  const { world, busOf } = await startWithRoles(t);
  const operator = await busOf('operator');
  const key = newKey();
  const [joined] = await world.events(world.host.id, 'host.joined');
  // An agent can say anything, and an operator may read what it says.
  await world.bus.js.publish('vm.outbox.key', key.record);
  await world.bus.js.publish('vm.outbox.event', JSON.stringify({ ...joined, id: 'forged' }));
  const lastSeqOf = async (name) => (await world.bus.jsm.streams.info(name)).state.last_seq;

  for (const [stream, said, target] of [
    ['TORPOR_SIGNERS', 'key', 'torpor.signer.proxy.mine'],
    ['TORPOR_EVENTS', 'event', `event.host.joined.${world.host.id}`],
  ]) {
    const before = await lastSeqOf(stream);
    const config = { durable_name: said, ack_policy: 'explicit', filter_subject: `vm.outbox.${said}` };
    await operator.jsm.consumers.add('TORPOR_OUTBOX', config);
    operator.nc.publish(`$JS.API.CONSUMER.MSG.NEXT.TORPOR_OUTBOX.${said}`, '1', { reply: target });
    operator.nc.publish('torpor.signer.user.operator', key.record, { reply: target });
    operator.nc.publish('status.host.list', '', { reply: target });
    await until('both answers are stored', async () => (await lastSeqOf(stream)) >= before + 2);
  }
  const stored = [];
  for (let seq = 1; seq <= (await lastSeqOf('TORPOR_SIGNERS')); seq++) {
    const { sender } = await world.bus.senders.of(key.sign(seq, requestFrom('api_key ci')));
    stored.push(sender.type);
  }
  assert.deepEqual([...new Set(stored)], ['unknown']);
  assert.ok(await new Stream(world.bus, 'TORPOR_SIGNERS').last('torpor.signer.proxy.mine'));

  await world.client.create('later');
  const heard = [];
  const subscription = await world.client.subscribe('all', (event) => void heard.push(event));
  await until('the last is heard', () => heard.some(({ subject }) => subject === 'later'));
  await subscription.close();
  for (const events of [heard, await world.events()]) assert.ok(!events.some(({ id }) => id === 'forged'));
});

test('with roles that know no signers, all works at once and senders are unknown, until the roles are reloaded', async (t) => {
  const { server, api, clientOf, sendersOf } = await startWithRoles(t, withoutSigners);
  const operator = await clientOf('operator');
  const startMs = performance.now();
  await operator.create('alice');
  await api.as('ci').json('POST /v1/vms/alice/messages', 'one');
  await api.as('ci').json('POST /v1/vms/alice/forks', { names: ['bob'] });
  await operator.send('alice', 'timer 1ms');
  assert.ok(performance.now() - startMs < 5000, 'nothing waits for a time-out of the bus');
  assert.deepEqual(await sendersOf('alice', 'message.handled', 3), [
    'unknown nats api_key ci',
    'unknown nats user operator',
    'unknown nats vm alice',
  ]);
  assert.match(api.log.join(), /Connect as the user \\"gateway\\"/);

  await server.reloadUnedited();
  const { now } = Date;
  t.mock.method(Date, 'now', () => now() + 61_000);
  await api.as('ci').json('POST /v1/vms/alice/messages', 'two');
  assert.equal((await sendersOf('alice', 'message.handled', 4)).at(-1), 'api_key ci');
});
