import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { pino } from 'pino';
import { loadLocalGatewayConfig, startLocalGateway } from '#dist/src/cli/hosting/local-gateway.js';
import { torporIn } from '../../support/cli.js';
import { ADMIN_TOKEN } from '../../support/gateway.js';
import { startFleet } from '../../support/model-fleet.js';
import { range, until } from '../../support/until.js';
import { apiFor, secretOf } from './rest/http.js';

const TOKENS = {
  ci: { scopes: ['read', 'send', 'manage'] },
  narrow: { scopes: ['read'], vms: ['alice'] },
};

const denials = (world, count) =>
  until(`there are ${count} refusals`, async () => {
    const events = await world.events(undefined, 'access.denied');
    return events.length >= count && events;
  });

test('a caller cannot choose the sender, and REST filters by it', async (t) => {
  const world = await startFleet(t, { record: ['messages'] });
  const api = await apiFor(t, world, TOKENS);
  const headers = { 'torpor-sender': 'api_key boss', 'ce-authid': 'boss', authid: 'boss' };
  await api.as('ci').json('POST /v1/vms', { vm: 'alice' }, { headers });
  await api.as('ci').json('POST /v1/vms/alice/messages', 'hello', { headers });
  for (const name of ['torpor-header-torpor-sender', 'torpor-header-torpor-signature'])
    await api
      .as('ci')
      .refused(400, 'POST /v1/vms/alice/messages', 'x', { headers: { [name]: 'api_key boss' } });
  await api.as('ci').refused(400, 'POST /v1/vms', { vm: 'bob', sender: { type: 'api_key', id: 'boss' } });
  await world.ask('alice', 'count', { headers: { 'Torpor-Sender': 'api_key ci' } });
  await api.admin.json('POST /v1/vms', { vm: 'bob' });

  const typesOf = async (caller, sender) =>
    (await caller.events(`GET /v1/events?sender=${sender}`)).flatMap(({ data }) => data.type ?? []);
  await until('both answers have their events', () =>
    world.events('alice', 'message.handled').then((all) => all[1]),
  );
  assert.deepEqual(
    (await typesOf(api.admin, 'token:ci')).filter((type) => type !== 'torpor.snapshot.taken'),
    ['torpor.vm.created', 'torpor.vm.restored', 'torpor.message.handled'],
  );
  assert.deepEqual(await typesOf(api.admin, 'token:boss'), []);
  assert.ok((await typesOf(api.admin, 'user:torpor')).includes('torpor.message.handled'));
  assert.deepEqual(await typesOf(api.as('narrow'), 'token:TORPOR_GATEWAY_TOKEN'), []);
  await api.admin.refused(400, 'GET /v1/events?sender=ci');
});

test('a refusal is an event with its sender, which a limited token cannot read', async (t) => {
  const world = await startFleet(t);
  const api = await apiFor(t, world, TOKENS);
  await world.client.create('alice');
  await api.as('narrow').refused(403, 'DELETE /v1/vms/alice');
  await api.as('narrow').refused(403, 'GET /console/data/vms/bob');
  await api.as('wrong').refused(401, 'GET /v1/vms');
  await api.as('ci').refused(404, 'GET /v1/vms/missing');

  const events = await denials(world, 3);
  assert.deepEqual(
    events.map(({ authtype, authid, subject, data }) => [
      authtype,
      authid,
      subject,
      data.operation,
      data.error.code,
    ]),
    [
      ['api_key', 'narrow', 'alice', 'DELETE /v1/vms/{vm}', 'forbidden'],
      ['api_key', 'narrow', 'bob', 'GET /console/data/vms/{vm}', 'forbidden'],
      ['unauthenticated', 'http', '_', 'GET /v1/vms', 'unauthenticated'],
    ],
  );
  assert.equal(events[0].data.address, '127.0.0.1');
  assert.equal(
    (await api.as('narrow').events('GET /v1/events?type=access.denied')).length,
    1,
    'only the end',
  );
  const page = await (await api.as('narrow').fetch('GET /console/data/vms/alice')).json();
  assert.deepEqual(
    page.spans.map(({ state }) => state),
    ['awake'],
  );
});

test("a flood of refusals makes few events, loses no count, and hides no other sender's", async (t) => {
  const world = await startFleet(t);
  const api = await apiFor(t, world, TOKENS);
  await Promise.all(range(50).map((n) => api.as(`wrong-${n}`).refused(401, 'GET /v1/vms')));
  await api.as('narrow').refused(403, 'DELETE /v1/vms/alice');
  const countsOf = (events) => events.map(({ authid, data }) => `${authid} ${data.count}`);
  const burst = [...range(10).map(() => 'http 1'), 'narrow 1'];
  assert.deepEqual(countsOf(await denials(world, 11)), burst);
  await api.close();
  assert.deepEqual(countsOf(await denials(world, 12)), [...burst, 'http 40']);
  assert.equal(api.accessLog.length, 51);
});

test('the access log has each request, and neither it nor an event has a token, wherever it was sent', async (t) => {
  const world = await startFleet(t);
  const api = await apiFor(t, world, TOKENS);
  const token = secretOf('ci');
  await world.client.create('alice');
  await api.as('ci').fetch('GET /healthz');
  await api
    .as('ci')
    .json('POST /v1/vms/alice/messages', 'a private body', { headers: { 'idempotency-key': 'k' } });
  const [{ durationMs, ...entry }] = await until('it is logged', () => api.accessLog[0] && api.accessLog);
  assert.ok(durationMs >= 0);
  assert.deepEqual(JSON.parse(JSON.stringify(entry)), {
    ...{ method: 'POST', route: '/v1/vms/{vm}/messages', vm: 'alice', status: 200 },
    ...{ authtype: 'api_key', authid: 'ci', address: '127.0.0.1', id: entry.id },
  });

  const headers = { cookie: token, 'user-agent': token, 'idempotency-key': token, traceparent: token };
  const lines = [
    `GET /v1/vms?token=${token}`,
    `GET /v1/vms/${token}`,
    `GET /v1/events?vm=${token}`,
    `GET /${token}`,
    `GET /%zz${token}`,
    `POST /hooks/${token}`,
    'POST /v1/vms/alice/messages',
  ];
  for (const caller of [api.as('narrow'), api.as(undefined), api.admin])
    for (const line of lines) await (await caller.fetch(line, undefined, { headers })).text();
  await api.close();
  assert.equal(api.accessLog.length, 1 + 3 * lines.length);
  const written = JSON.stringify([api.accessLog, api.log, await denials(world, 5)]);
  for (const secret of [token, secretOf('narrow'), ADMIN_TOKEN, 'a private body'])
    assert.ok(!written.includes(secret), `${secret} in ${written}`);
});

test('"torpor gateway" writes the access log to stderr, and "torpor up" to a file', async (t) => {
  const world = await startFleet(t);
  const lineIn = (read) =>
    until('it is logged', async () =>
      (await read()).split('\n').find((line) => line.includes('"route"')),
    ).then(JSON.parse);
  const visit = (url, token) => fetch(`${url}/v1/vms`, { headers: { authorization: `Bearer ${token}` } });

  const env = { NATS_URL: world.url, TORPOR_GATEWAY_TOKEN: ADMIN_TOKEN };
  const running = torporIn(world.folder, ['gateway', '--listen', '0', '--json'], { env });
  t.after(() => running.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) running[name].on('data', (data) => (output[name] += data));
  await visit(JSON.parse(await until('it is ready', () => output.stdout)).url, ADMIN_TOKEN);
  const logged = await lineIn(() => output.stderr);
  assert.deepEqual([logged.msg, logged.authid, logged.status], ['access', 'TORPOR_GATEWAY_TOKEN', 200]);

  const { config, token } = await loadLocalGatewayConfig(world.folder, undefined);
  const options = { dataDir: world.folder, listen: '0', log: pino({ level: 'silent' }) };
  const local = await startLocalGateway(world.url, config, options);
  await visit(local.url, token);
  const filed = await lineIn(() => readFile(join(world.folder, 'access.log'), 'utf8').catch(() => ''));
  await local.close();
  assert.deepEqual([filed.route, filed.status], ['/v1/vms', 200]);
});
