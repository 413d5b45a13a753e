// The log of deliveries: what it says of each request, how it is searched, and what bounds it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CloudEvent, HTTP } from 'cloudevents';
import { WEBHOOK_LOG_LIMITS } from '#dist/schemas/records/webhook-log.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { modelHost } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { apiFor } from '../rest/http.js';
import { cliOf, ended, hookFor } from './hooked.js';
import { deliver, SECRET, senders } from './senders.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });
const cli = cliOf(world);
const ROUTES = [
  { name: 'stars', types: 'star', ignore: true },
  { name: 'issues', types: 'issues', vm: 'clerk', template: 'default' },
];
const WRONG = { secret: 'another' };
const text = (bytes) => Buffer.from(bytes).toString();

test("each request has an entry with its route and the VM's answer, or with why it was dropped", async (t) => {
  const { send, entries, name, gateway } = await hookFor(t, world, ROUTES);
  const { id: message } = await send({ action: 'opened' }, { id: 'a' });
  await ended(world, 'a');
  await send({ action: 'opened' }, { id: 'b' });
  await send({ n: 1 }, { id: 'c', event: 'star' });
  await send({ n: 2 }, { id: 'd', event: 'push' });
  await send({ n: 2 }, { id: 'e', event: 'push' });
  await send({ n: 3 }, { id: 'f', ...WRONG });
  await send({ n: 4 }, { id: 'g', event: 'ping' });
  await send('{"cut', { id: 'h' });
  await deliver(gateway, name, senders.github({}, { id: 'i' }), { 'Content-Encoding': 'gzip' });
  await deliver(gateway, name, { body: '{}' });

  const all = await entries(10);
  assert.deepEqual(
    all.map(({ id, type, outcome, route, vm, answer, error }) =>
      [id, type, outcome, route?.number, route?.name, vm, answer?.state, error?.code]
        .filter(Boolean)
        .join(' '),
    ),
    [
      'a issues.opened sent 2 issues clerk answered',
      'b issues.opened repeat 2 issues clerk answered',
      'c star ignored 1 stars',
      'd push no_route',
      'e push repeat',
      'f issues bad_signature unauthenticated',
      'g ping handshake',
      'h issues invalid invalid_request',
      'i issues unread unsupported',
      'bad_signature unauthenticated',
    ],
  );
  assert.deepEqual([all[1].repeatOf, all[4].repeatOf], [all[0].entry, all[3].entry]);
  const shown = await world.client.webhooks.read('a');
  assert.deepEqual(
    [shown.entry, shown.address, text(shown.payload), text(shown.reply.data)],
    [all[0].entry, '127.0.0.1', '{"action":"opened"}', JSON.stringify([message])],
  );
  assert.equal((await world.client.webhooks.read('f')).payload, undefined);

  const [created] = await world.events('clerk', 'vm.created');
  assert.deepEqual([created.authtype, created.authid], ['webhook', name]);
  const [first, forged] = [0, 5].map((index) => gateway.accessLog[index]);
  assert.deepEqual([first.hook, first.authid, first.vm], [name, name, 'clerk']);
  assert.deepEqual([forged.hook, forged.authtype], [name, 'unauthenticated']);
});

test("every provider's own id finds its delivery, and nothing stored has a secret or a signature", async (t) => {
  const event = new CloudEvent({ id: 'order *.> é', source: '/shop', type: 'placed' });
  const long = 'x'.repeat(5000);
  const signatures = [];
  for (const [provider, id, request] of [
    ['stripe', 'evt_1', senders.stripe({ id: 'evt_1' })],
    ['stripe', long, senders.stripe({ id: long })],
    ['slack', 'Ev1', senders.slack({ event_id: 'Ev1' })],
    ['standard', 'msg_1', senders.standard({}, { id: 'msg_1' })],
    ['github', '1-2', await senders.github({}, { id: '1-2' })],
    ['cloudevents', event.id, HTTP.structured(event)],
  ]) {
    const { name, gateway } = await hookFor(t, world, [{ ignore: true }], { provider });
    await deliver(gateway, `${name}?access_token=${encodeURIComponent(SECRET)}`, request);
    await deliver(gateway, name, { ...request, body: `${request.body} ` });
    const found = await until(`${id} is found`, () => world.client.webhooks.read(id).catch(() => false));
    assert.deepEqual([found.hook, found.outcome, found.id], [name, 'ignored', id.slice(0, 256)]);
    signatures.push(...Object.entries(request.headers).filter(([header]) => /signature/i.test(header)));
  }
  for (const stream of ['TORPOR_DELIVERIES', 'TORPOR_PAYLOADS', 'TORPOR_NOISE'])
    for await (const { data } of new Stream(world.bus, stream).each('>'))
      for (const secret of [SECRET, ...signatures.map(([, value]) => value.slice(-30))])
        assert.ok(!text(data).includes(secret), stream);
});

test('a forged request does not hide the event whose id it claims, and an id in two webhooks needs the hook', async (t) => {
  const [one, other] = [await hookFor(t, world, ROUTES), await hookFor(t, world, ROUTES)];
  await one.send({}, { id: 'same', event: 'star' });
  await one.send({}, { id: 'same', ...WRONG });
  await one.entries(2);
  assert.equal((await world.client.webhooks.read('same')).outcome, 'ignored');
  await other.send({}, { id: 'same', event: 'push' });
  await other.entries(1);
  await assert.rejects(world.client.webhooks.read('same'), { code: 'conflict', message: /Name the hook/ });
  assert.equal((await world.client.webhooks.read('same', { hook: other.name })).outcome, 'no_route');
  for (const missing of ['nobody', '0-0', '999999-1'])
    await assert.rejects(world.client.webhooks.read(missing), { code: 'not_found' });
  for (const filter of [{ limit: 0 }, { hook: 'a.*' }, { outcome: 'lost' }, { since: 'noon' }, { vm: 'a' }])
    await assert.rejects(world.client.webhooks.list(filter), { code: 'invalid_request' });
});

test('pages go from the newest entry to the oldest, through both streams, with no gap', async (t) => {
  const [{ send, name }, other] = [await hookFor(t, world, ROUTES), await hookFor(t, world, ROUTES)];
  for (const n of range(23)) {
    await send({ n }, { id: `n${n}`, event: 'push', ...(n % 3 === 0 && WRONG) });
    if (n % 5 === 0) await other.send({ n }, { event: 'push' });
  }
  const list = (filter) => world.client.webhooks.list({ hook: name, ...filter });
  const all = [];
  for (let page; (page = await list({ limit: 4, before: all.at(-1)?.entry })).length > 0;) all.push(...page);
  assert.deepEqual(
    all.map(({ id }) => id),
    range(23).map((n) => `n${24 - n}`),
  );
  assert.deepEqual(await list({ since: all[2].receivedAt }), all.slice(0, 3));
  assert.equal((await list({ outcome: 'bad_signature' })).length, 7);
  assert.deepEqual(await list({ id: 'n21' }), [all[2]]);
});

test('no flood of unsigned or repeated requests pushes an entry out, even of a full log', async (t) => {
  const { send, name, entries } = await hookFor(t, world, ROUTES);
  await send({}, { id: 'real', event: 'push' });
  await send({}, { id: 'again', event: 'push' });
  const real = await entries(2);
  const { streams } = world.bus.jsm;
  const { config, state } = await streams.info('TORPOR_DELIVERIES');
  await streams.update('TORPOR_DELIVERIES', { max_bytes: state.bytes });
  t.after(() => streams.update('TORPOR_DELIVERIES', config));
  const payloads = (await streams.info('TORPOR_PAYLOADS')).state.last_seq;

  await until('an entry counts the skipped requests', async () => {
    await Promise.all(range(50).map((n) => send({ n }, WRONG)));
    return (await entries(1, { outcome: 'bad_signature' })).some(({ skipped }) => skipped > 0);
  });
  for (const n of range(WEBHOOK_LOG_LIMITS.noiseEntries))
    await world.bus.webhookLog.addNoise({ format: 1, hook: name, outcome: 'bad_signature', id: `n${n}` });
  const all = await entries(2);
  assert.deepEqual([all.slice(0, 2), all.length], [real, 2 + WEBHOOK_LOG_LIMITS.noiseEntries]);

  await Promise.all(range(30).map(() => send({}, { event: 'push' })));
  assert.equal((await streams.info('TORPOR_DELIVERIES')).state.last_seq, state.last_seq);
  assert.equal((await streams.info('TORPOR_PAYLOADS')).state.last_seq, payloads);
});

test('copies that arrive together make one entry', async (t) => {
  const { send, entries } = await hookFor(t, world, ROUTES);
  await Promise.all(range(8).map(() => send({}, { event: 'push' })));
  assert.deepEqual((await entries(8)).map(({ outcome }) => outcome).sort(), [
    'no_route',
    ...Array(7).fill('repeat'),
  ]);
});

test('the CLI and REST list, show and replay, and only an admin may', async (t) => {
  const { send, name, entries } = await hookFor(t, world, ROUTES);
  const payload = { action: 'a\u001b[2J\u009b\nb' };
  const { id: message } = await send(payload, { id: 'cli' });
  const { entry } = await ended(world, 'cli');
  const listed = await entries(1);

  const [ls, json, show, raw, shownJson, missing] = await Promise.all([
    cli('ls', name),
    cli('ls', '--id', 'cli', '--json'),
    cli('show', 'cli'),
    cli('show', entry, '--payload'),
    cli('show', entry, '--json'),
    cli('show', 'nobody'),
  ]);
  assert.deepEqual(ls.stdout.split('\t').slice(2, 4), [name, 'cli']);
  assert.deepEqual(ls.stdout.split('\t').slice(5), ['sent', '2 (issues)', 'clerk', 'answered']);
  for (const { stdout } of [ls, show]) assert.doesNotMatch(stdout.replace(/[\t\n]/g, ''), /\p{Cc}/u);
  assert.deepEqual(JSON.parse(json.stdout), listed);
  assert.match(
    show.stdout,
    new RegExp(`route\t2 \\(issues\\)\n.*answer\tanswered\nreply\t\\["${message}"\\]`, 's'),
  );
  assert.deepEqual(JSON.parse(raw.stdout), payload);
  assert.deepEqual(JSON.parse(JSON.parse(shownJson.stdout).payload.text), payload);
  assert.match(missing.stderr, /no delivery "nobody".*torpor webhook ls/);
  assert.match((await cli('replay', 'cli')).stdout, /^Route 2 \(issues\) sent it to clerk, as replay-/);
  await ended(world, 'cli');

  const { admin, as } = await apiFor(t, world, { most: { scopes: ['read', 'send', 'exec', 'manage'] } });
  const path = `/v1/webhooks/deliveries/${entry}`;
  const page = await admin.json(`GET /v1/webhooks/deliveries?hook=${name}&limit=5`);
  assert.deepEqual(page.deliveries.slice(1), listed);
  const details = await admin.json(`GET ${path}`);
  assert.deepEqual([details.hasPayload, atob(details.reply.base64)], [true, JSON.stringify([message])]);
  assert.deepEqual(await admin.json(`GET ${path}/payload`), payload);
  assert.equal((await admin.json(`POST ${path}/replay`)).vm, 'clerk');
  assert.deepEqual((await ended(world, 'cli')).replayedBy, { type: 'api_key', id: 'TORPOR_GATEWAY_TOKEN' });
  for (const line of [
    'GET /v1/webhooks/deliveries',
    `GET ${path}`,
    `GET ${path}/payload`,
    `POST ${path}/replay`,
  ])
    await as('most').refused(403, line);
});

test('without its log, a webhook is still delivered once, and the gateway warns once', async (t) => {
  const { send, gateway } = await hookFor(t, world, ROUTES);
  for (const name of ['DELIVERIES', 'PAYLOADS', 'NOISE'])
    await world.bus.jsm.streams.delete(`TORPOR_${name}`);
  t.after(() => ensureStreams(world.bus));
  const first = await send({ action: 'unlogged' });
  await world.client.reply(first.vm, first.id);
  assert.deepEqual([first.status, await send({ action: 'unlogged' })], [202, first]);
  assert.equal((await send({}, WRONG)).status, 401);
  assert.deepEqual(await world.ask('clerk', 'count', { id: 'last' }), [first.id, 'last']);
  assert.equal(gateway.log.filter((line) => line.includes('will lack some')).length, 1);
});
