import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { after, before, test } from 'node:test';
import { CloudEvent, HTTP } from 'cloudevents';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { modelHost } from '../../../support/model-fleet.js';
import { gatewayFor } from '../../../support/gateway.js';
import { until } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { deliver, hookOf, now, SECRET, senders } from './senders.js';

const world = new World();
// With no host, what the gateway stores stays as it is, and no answer can be waiting for a VM.
before(() => world.start(modelHost()).then(() => world.host.stop()));
after(() => world.stop());

const PROVIDERS = ['github', 'stripe', 'standard', 'slack', 'cloudevents'];
const BEARER = { Authorization: `Bearer ${SECRET}` };
let count = 0;

/** Each provider's hook leads to one new VM. */
async function start(t) {
  const vm = `vm-${++count}`;
  const webhooks = Object.fromEntries(PROVIDERS.map((provider) => [provider, hookOf(provider, { vm })]));
  const gateway = await gatewayFor(t, world, { webhooks }, { SECRET: `${SECRET}\r\n` });
  const stored = async () => {
    const all = [];
    for await (const { headers, data } of new Stream(world.bus, 'TORPOR_INBOX').each(`vm.inbox.${vm}`))
      all.push({ ...Object.fromEntries(headers), text: Buffer.from(data).toString() });
    return all;
  };
  return { gateway, stored, send: (...request) => deliver(gateway, ...request) };
}

test("each provider's event is stored as it was sent, and its retry under the same id", async (t) => {
  const { send, stored } = await start(t);
  const text =
    '{ "id": "evt_1", "event_id": "Ev1", "type": "invoice.paid", "action": "opened", "é": 12345678901234567890 }\n';
  for (const [provider, type, status] of [
    ['github', 'issues.opened', 202],
    ['stripe', 'invoice.paid', 202],
    ['standard', 'invoice.paid', 202],
    ['slack', 'invoice.paid', 200],
  ]) {
    for (const seconds of [now() - 200, now()])
      assert.equal(
        (await send(provider, senders[provider](text, { id: 'same', seconds }))).status,
        status,
        provider,
      );
    const [first, retry] = (await stored()).slice(-2);
    assert.deepEqual(
      [first.text, first['Torpor-Webhook-Type'], first['Torpor-Id']],
      [text, type, retry['Torpor-Id']],
    );
  }
  assert.equal(new Set((await stored()).map((message) => message['Torpor-Id'])).size, 4);
});

test('handshakes are answered and reach no VM, and forms arrive as JSON', async (t) => {
  const { gateway, send, stored } = await start(t);
  assert.deepEqual(await send('github', senders.github({ zen: 'z' }, { event: 'ping' })), {
    status: 200,
    text: 'pong',
  });
  assert.deepEqual(await send('slack', senders.slack({ type: 'url_verification', challenge: '<b>' })), {
    status: 200,
    text: '<b>',
  });
  assert.equal((await send('slack', senders.slack({ ssl_check: '1' }, { isForm: true }))).status, 200);
  const unsigned = async (body) =>
    (await send('slack', { headers: { 'Content-Type': 'application/x-www-form-urlencoded' }, body })).status;
  for (const body of ['ssl_check=1&token=t', 'ssl_check=1&payload={"type":"a"}', '{"a":"&ssl_check=1&"}'])
    assert.equal(await unsigned(body), 200, body);
  assert.equal(await unsigned('command=/ask'), 401);
  const { headers } = await fetch(`${gateway.url}/hooks/cloudevents`, {
    method: 'OPTIONS',
    headers: { 'WebHook-Request-Origin': 'events.example' },
  });
  assert.deepEqual([headers.get('WebHook-Allowed-Origin'), headers.get('Allow')], ['events.example', 'POST']);
  assert.deepEqual(await stored(), []);

  await send('github', senders.github({ payload: '{"action":"a b&é"}' }, { isForm: true }));
  assert.deepEqual(
    await send('slack', senders.slack({ command: '/ask', text: 'a b', trigger_id: '1.2' }, { isForm: true })),
    { status: 200, text: '' },
  );
  await send('slack', senders.slack({ payload: '{"type":"block_actions"}' }, { isForm: true }));
  await send('github', senders.github('\ufeff{"action":"line\\r\\nbreak"}'));
  assert.deepEqual(
    (await stored()).map((message) => [message['Torpor-Webhook-Type'], message.text]),
    [
      ['issues.a b&é', '{"action":"a b&é"}'],
      ['/ask', '{"command":"/ask","text":"a b","trigger_id":"1.2"}'],
      ['block_actions', '{"type":"block_actions"}'],
      ['issues.line  break', '{"action":"line\\r\\nbreak"}'],
    ],
  );
});

test('a CloudEvent is the same in binary, structured and batch mode', async (t) => {
  const { send, stored } = await start(t);
  const traceparent = `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`;
  const event = new CloudEvent({
    id: '1',
    source: '/shop',
    type: 'order.placed',
    datacontenttype: 'application/json',
    data: { brace: '}"{' },
    traceparent,
  });
  const batch = (...events) => ({
    headers: { 'Content-Type': 'Application/CloudEvents-Batch+JSON; charset=utf-8' },
    body: JSON.stringify(events),
  });
  assert.equal((await send('cloudevents', HTTP.binary(event), BEARER)).status, 202);
  assert.equal(
    (await send(`cloudevents?access_token=${encodeURIComponent(SECRET)}`, HTTP.structured(event))).status,
    202,
  );
  assert.equal(
    (await send('cloudevents', batch(event, event.cloneWith({ source: '/other' })), BEARER)).status,
    202,
  );
  const messages = await stored();
  for (const message of messages.slice(0, 3))
    assert.deepEqual(
      [JSON.parse(message.text), message['Torpor-Id'], message.traceparent],
      [JSON.parse(String(event)), messages[0]['Torpor-Id'], traceparent],
    );
  assert.notEqual(messages[3]['Torpor-Id'], messages[0]['Torpor-Id']);

  const attributes = {
    'ce-specversion': '1.0',
    'ce-id': '2',
    'ce-source': '/s',
    'ce-type': 't',
    'ce-subject': '%C3%A9',
  };
  await send(
    'cloudevents',
    { headers: { ...attributes, 'Content-Type': 'image/png' }, body: Buffer.of(255, 0) },
    BEARER,
  );
  const { subject, data_base64: data } = JSON.parse((await stored())[4].text);
  assert.deepEqual([subject, data], ['é', '/wA=']);

  const refused = await send('cloudevents', batch(event, { ...event, id: undefined }), BEARER);
  assert.deepEqual([refused.status, /\\"1\.id\\"/.test(refused.text)], [400, true]);
  assert.equal(
    (await send('cloudevents', { headers: { 'Content-Type': 'application/json' }, body: '{}' }, BEARER))
      .status,
    415,
  );
  assert.equal(
    (await send('cloudevents', HTTP.binary(event), { Authorization: 'Bearer wrong' })).status,
    401,
  );
  assert.equal((await stored()).length, 5);
});

test('a CloudEvent reaches the agent as it was sent, with nothing made up or rewritten', async (t) => {
  const { send, stored } = await start(t);
  const least = { specversion: '1.0', id: '1', source: '/s', type: 't' };
  const binary = (attributes, type = undefined, body = '') => ({
    headers: {
      ...Object.fromEntries(Object.entries(attributes).map(([name, value]) => [`ce-${name}`, value])),
      ...(type && { 'Content-Type': type }),
    },
    body: Buffer.from(body),
  });
  const structured = (event) => ({
    headers: { 'Content-Type': 'application/cloudevents+json' },
    body: JSON.stringify(event),
  });
  const arrived = async (request) => {
    const { status, text } = await send('cloudevents', request, BEARER);
    assert.equal(status, 202, text);
    return (await stored()).at(-1).text;
  };
  const full = { ...least, time: '2026-03-01T12:00:00.123456789+02:00', validate: 'yes', subject: '100%' };
  for (const event of [least, full, { ...least, source: '/a%20b', dataschema: 'https://example.com/%C3%A9' }])
    for (const mode of [binary, structured]) assert.deepEqual(JSON.parse(await arrived(mode(event))), event);
  assert.equal(JSON.parse(await arrived(binary({ ...least, source: '%2Fa%2520b' }))).source, '/a%20b');
  const bytes = structured({ ...least, subject: null, data_base64: '/wA=' });
  assert.equal(await arrived(bytes), bytes.body);
  assert.match(
    await arrived(binary(least, 'application/json', '12345678901234567891')),
    /:12345678901234567891}$/,
  );

  const count = (await stored()).length;
  const { id, ...nameless } = least;
  for (const [request, reason] of [
    ...[binary, structured].flatMap((mode) => [
      [mode(nameless), /\bid\b/],
      [mode({ ...least, specversion: '0.3' }), /specversion/],
      [mode({ ...least, time: 'noon' }), /\(time must match/],
      [mode({ ...least, source: 'a b' }), /\(source must match/],
    ]),
    [structured({ ...least, agentId: id }), /agentId/],
    [structured({ ...least, source: 'a'.repeat(100_000) }), /source.*8192/],
  ]) {
    const { status, text } = await send('cloudevents', request, BEARER);
    assert.equal(status, 400, text);
    assert.match(JSON.parse(text).error.message, reason);
  }
  assert.equal((await stored()).length, count);
});

test('a wrong signature, a stale time, and a body that is changed, large or slow are refused, and store nothing', async (t) => {
  const { gateway, send, stored } = await start(t);
  for (const [provider, sender] of Object.entries(senders)) {
    const wrong = [
      sender({}, { secret: `whsec_${btoa('another key of some size')}` }),
      { ...(await sender({})), body: '{ }' },
      { body: '{}' },
    ];
    if (provider !== 'github')
      wrong.push(sender({}, { seconds: now() - 400 }), sender({}, { seconds: now() + 400 }));
    for (const request of wrong) assert.equal((await send(provider, request)).status, 401, provider);
    assert.equal((await send(provider, sender('{"cut'))).status, 400, provider);
  }
  assert.equal((await send('nobody', senders.github({}))).status, 404);

  const statusAfter = async (framing, write) => {
    const socket = connect(new URL(gateway.url).port, '127.0.0.1').on('error', () => {});
    t.after(() => socket.destroy());
    socket.write(
      `POST /hooks/github HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nX-Hub-Signature-256: x\r\n${framing}\r\n\r\n`,
    );
    write(socket);
    return String(await once(socket, 'data')).split(' ')[1];
  };
  const drip = (socket) =>
    socket.on(
      'close',
      clearInterval.bind(
        null,
        setInterval(() => socket.write('x'), 200),
      ),
    );
  const statuses = await Promise.all([
    statusAfter('Content-Length: 99000000', () => {}),
    statusAfter('Transfer-Encoding: chunked', (socket) =>
      socket.write(`3000000\r\n${'x'.repeat(0x3000000)}`),
    ),
    statusAfter('Content-Length: 10', (socket) => socket.write('{')),
    statusAfter('Content-Length: 1000', drip),
  ]);
  assert.deepEqual([statuses, await stored()], [['413', '413', '408', '408'], []]);
});

test('with the bus stuck or down the answer is 503, and 2xx again once it is back', async (t) => {
  const { gateway, send } = await start(t);
  const status = async () => (await send('slack', senders.slack({ event_id: 'Ev1' }))).status;
  process.kill(world.server.pid, 'SIGSTOP');
  const stuck = await send('slack', senders.slack({ event_id: 'Ev1' })).finally(() =>
    process.kill(world.server.pid, 'SIGCONT'),
  );
  assert.deepEqual([stuck.status, /within 2s/.test(stuck.text)], [503, true]);
  await world.server.stop();
  assert.deepEqual([await status(), (await fetch(`${gateway.url}/healthz`)).status], [503, 503]);
  await world.startBus();
  await until('it stores again', async () => (await status()) === 200);
});
