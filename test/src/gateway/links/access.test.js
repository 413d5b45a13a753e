// Who gets through a link, and what the bus keeps of links. The model's guest has no ports, so no request is carried.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { torporIn } from '../../../support/cli.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { startFleet } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';
import { mcpFor } from '../mcp/mcp-client.js';
import { apiFor } from '../rest/http.js';
import { at, LOCAL_LINKS, makeCertificate, refused, visit, withoutToken } from './visitor.js';

const HOST = { lease: '30s' };
const NAVIGATING = { Accept: 'text/html', 'Sec-Fetch-Mode': 'navigate' };

async function sleepingVm(t) {
  const world = await startFleet(t, HOST);
  const gateway = await gatewayFor(t, world, LOCAL_LINKS);
  await world.client.create('alice');
  const { generation } = await world.sleep('alice');
  const assertNeverWoke = async () => assert.deepEqual((await world.asleep('alice')).generation, generation);
  return { world, gateway, vm: world.client.vm('alice'), assertNeverWoke };
}

const indexed = async ({ bus }) =>
  (await new Stream(bus, 'TORPOR_LINKS').subjectsUnder('torpor.link.')).sort();

test('a refused request wakes nothing, and is reported', async (t) => {
  const { world, gateway, vm, assertNeverWoke } = await sleepingVm(t);
  const [link, other] = [await vm.url(8000), await vm.url(8000)];
  const bare = withoutToken(link.url);
  assert.equal(bare, `${gateway.url.replace('127.0.0.1', `${link.id}.localhost`)}/`);
  const cookie = `torpor_link=${link.token}`;
  for (const headers of [
    {},
    { 'Torpor-Token': other.token },
    { Authorization: `Bearer ${ADMIN_TOKEN}` },
    { Cookie: `torpor_link=${other.token}` },
    // The right cookie, in requests that another link's page has made.
    { Cookie: cookie, 'Sec-Fetch-Site': 'same-site', 'Sec-Fetch-Dest': 'empty' },
    { Cookie: cookie, 'Sec-Fetch-Site': 'same-site', 'Sec-Fetch-Dest': 'iframe' },
    { Cookie: cookie, Origin: new URL(other.url).origin },
    { Cookie: cookie, Origin: 'null' },
  ])
    assert.equal((await refused(401, bare, { headers })).code, 'unauthenticated');
  const form = { Cookie: cookie, 'Sec-Fetch-Site': 'same-site', 'Sec-Fetch-Dest': 'document' };
  await refused(401, bare, { method: 'POST', headers: form });
  await refused(403, bare, { headers: { Cookie: cookie, 'Service-Worker': 'script' } });
  assert.match((await visit(bare, { headers: NAVIGATING })).text, /<h1>This link is private<\/h1>/);

  // No name under the domain leads to the API or the console.
  const admin = { Authorization: `Bearer ${ADMIN_TOKEN}` };
  for (const label of ['0'.repeat(24), 'api', 'constructor', `a.${link.id}`])
    await refused(404, `${bare.replace(link.id, label)}v1/vms`, { headers: admin });

  // The gateway remembers this link by now, so it is the host that refuses.
  await vm.revokeUrl(link.id);
  await refused(404, link.url);
  await assertNeverWoke();
  const [denied] = await until('a refusal has its event', async () => {
    const events = await world.events('alice', 'access.denied');
    return events.length > 0 && events;
  });
  assert.deepEqual([denied.authtype, denied.data.operation], ['unauthenticated', 'GET link']);
});

test('a browser trades the token for a cookie, and is sent on to the same host without it', async (t) => {
  const { vm, assertNeverWoke } = await sleepingVm(t);
  const { url, token } = await vm.url(8000, { expiry: '1h' });
  const { status, headers } = await visit(at(url, '//other.example/?a=1'), { headers: NAVIGATING });
  assert.deepEqual([status, headers.location], [303, `${withoutToken(url)}/other.example/?a=1`]);
  assert.deepEqual(
    headers['set-cookie'].map((cookie) => cookie.replace(/Max-Age=3[56]\d\d/, 'AGE')),
    [
      `__Host-torpor_link=${token}; Path=/; HttpOnly; AGE; Secure; SameSite=None; Partitioned`,
      `torpor_link=${token}; Path=/; HttpOnly; AGE; SameSite=Lax`,
    ],
  );
  await assertNeverWoke();
});

test('the visitor is told that the VM cannot wake, and only the log has the details', async (t) => {
  const { world, gateway, vm } = await sleepingVm(t);
  const { url } = await vm.url(8000, { public: true });
  await world.client.update('alice', { hostLabels: { rack: 'secret-rack' } });
  const page = await visit(url, { headers: NAVIGATING });
  assert.deepEqual([page.status, page.headers['retry-after']], [503, '5']);
  assert.match(page.text, /<h1>The VM cannot wake<\/h1>/);
  assert.doesNotMatch(page.text, /alice|secret-rack/);
  assert.match(gateway.log.join(), /secret-rack/);
});

test("links are listed without tokens, are not a fork's, have a limit, and leave nothing behind", async (t) => {
  const { world, vm } = await sleepingVm(t);
  const first = await vm.url(8000, { id: 'once' });
  assert.deepEqual(await vm.url(8000, { id: 'once' }), first);
  const { token, ...listed } = { ...first, url: withoutToken(first.url) };
  assert.deepEqual(await vm.urls(), [listed]);
  const { children } = await vm.fork();
  assert.deepEqual(await children[0].vm.urls(), []);
  assert.ok(!JSON.stringify(await world.bus.vms.find('alice')).includes(token));

  await vm.url(8000, { expiry: '1ms' });
  await until('it has expired', async () => (await vm.urls()).length === 1);
  await Promise.all(range(LIMITS.links - 1).map(() => vm.url(8000, { public: true })));
  await assert.rejects(vm.url(8000), { code: 'queue_full', message: /has 100 links.*Revoke one/ });
  await vm.revokeUrl(first.url);
  await assert.rejects(vm.revokeUrl(first.url), { code: 'not_found' });
  assert.deepEqual(await indexed(world), (await vm.urls()).map(({ id }) => id).sort());

  assert.equal((await world.client.delete('alice')).links, undefined);
  await until('the index is empty', async () => (await indexed(world)).length === 0);
  for (const port of [0, 65_536, 1.5]) await assert.rejects(vm.url(port), { code: 'invalid_request' });
});

test('REST, the command line and MCP make and revoke links', async (t) => {
  const world = await startFleet(t, HOST);
  await world.client.create('alice');
  const api = await apiFor(t, world, {
    sender: { scopes: ['read', 'send', 'manage'] },
    other: { scopes: ['exec'], vms: ['bob'] },
  });
  assert.match(
    (await api.admin.refused(400, 'POST /v1/vms/alice/urls', { port: 8000 })).message,
    /links\.domain/,
  );
  await gatewayFor(t, world, { links: 'https://*.VMs.Example.com./' });
  for (const name of ['sender', 'other'])
    await api.as(name).refused(403, 'POST /v1/vms/alice/urls', { port: 8000 });
  const { id, url, token } = await api.admin.json('POST /v1/vms/alice/urls', { port: 8000 });
  assert.equal(url, `https://${id}.vms.example.com/?torpor_token=${token}`);
  const { urls } = await api.as('sender').json('GET /v1/vms/alice/urls');
  assert.deepEqual(
    urls.map((link) => link.url),
    [withoutToken(url)],
  );
  await api.as('sender').refused(403, `DELETE /v1/vms/alice/urls/${id}`);
  await api.admin.json(`DELETE /v1/vms/alice/urls/${id}`);

  const torpor = async (...args) =>
    (await torporIn(world.folder, args, { env: { NATS_URL: world.url }, reject: true })).stdout;
  const printed = await torpor('vm', 'url', 'alice', '3000', '--public', '--expiry', '1h');
  assert.match(printed, /^https:\/\/\w{24}\.vms\.example\.com\/$/);
  assert.match(await torpor('vm', 'urls', 'alice'), /^\w{24}\t3000\tpublic\t20.*example\.com\/$/);
  await torpor('vm', 'revoke-url', 'alice', printed);
  assert.match(
    await torpor('events', 'alice', '--type', 'link.*'),
    /link\.created.*public, port:3000\n.*link\.revoked/,
  );

  const mcp = await mcpFor(t, { NATS_URL: world.url }, '--vms', 'alice');
  await mcp.refused('create_url', { vm: 'alice', port: 8000, public: true }, /public/);
  const made = await mcp.use('create_url', { vm: 'alice', port: 8000 });
  assert.match(made.url, /torpor_token=/);
  await mcp.use('revoke_url', { vm: 'alice', link: made.link });
  assert.deepEqual(await world.client.vm('alice').urls(), []);
});

test('a route makes no VM for a request without a fitting token and exactly one user', async (t) => {
  const world = await startFleet(t, HOST);
  const tokens = {
    reader: { secret: { env: 'READER' }, scopes: 'read' },
    other: { secret: { env: 'OTHER' }, scopes: 'send', vms: 'other-*' },
  };
  const env = { READER: 'reader-token-for-tests', OTHER: 'other-token-for-tests' };
  const links = { domain: 'localhost', routes: { Notes: { template: 'missing', port: '8000' } } };
  const gateway = await gatewayFor(t, world, { tokens, links }, env);
  const url = gateway.url.replace('127.0.0.1', 'notes.localhost');
  const as = (token, user) => ({ headers: { 'Torpor-Token': token, 'Torpor-User': user } });
  await refused(401, url, as('wrong', 'ann'));
  for (const token of Object.values(env)) await refused(403, url, as(token, 'ann'));
  for (const user of ['', ['ann', 'bob'], 'x'.repeat(257), 'caf\xe9'])
    await refused(400, url, as(ADMIN_TOKEN, user));
  assert.match((await refused(503, url, as(ADMIN_TOKEN, 'ann'))).message, /^The VM cannot wake/);
  assert.match(gateway.log.join(), /template.* missing/);
  assert.deepEqual(await world.client.list(), []);
});

test('the gateway serves TLS, and takes a renewed certificate at a reload', async (t) => {
  const world = await startFleet(t, HOST);
  const [tls, renewed] = [
    await makeCertificate(world.folder),
    await makeCertificate(world.folder, 'renewed'),
  ];
  const gateway = await gatewayFor(t, world, { tls, links: 'vms.test' });
  await world.client.create('alice');
  const { id, url } = await world.client.vm('alice').url(8000);
  assert.equal(withoutToken(url), `${gateway.url.replace('127.0.0.1', `${id}.vms.test`)}/`);
  const [ca, newCa] = [await readFile(tls.cert), await readFile(renewed.cert)];
  assert.equal((await visit(`${gateway.url}/healthz`, { ca })).status, 200);
  const { headers } = await visit(url, { ca, headers: NAVIGATING });
  assert.match(headers['set-cookie'].join(), /^__Host-torpor_link=[^,]*Secure[^,]*$/);

  await assert.rejects(
    gateway.reloadWith({ tls: { ...tls, key: renewed.key } }),
    /"tls": give a certificate and its own key/,
  );
  await assert.rejects(gateway.reloadWith({}), /restart the gateway/);
  await gateway.reloadWith({ tls: renewed, links: 'vms.test' });
  await refused(401, withoutToken(url), { ca: newCa });
});

test('a mistake in the links of the file is named, with its remedy', async (t) => {
  const world = await startFleet(t, HOST);
  const route = { template: 'a', port: 80 };
  for (const [links, message] of [
    ['vms.example.com', /links need HTTPS.*write https:\/\/vms\.example\.com/],
    ...['10.0.0.1', 'a.com/path', 'ftp://a.com', '*', 'a.com:99999'].map((domain) => [
      domain,
      /use a domain such as/,
    ]),
    [{ routes: { a: route } }, /links\.domain.*give one/],
    [{ domain: 'localhost', routes: { a_b: route } }, /part of a host name/],
    [{ domain: 'localhost', routes: { a: route, A: route } }, /another route has this host name/],
    [{ domain: 'localhost', routes: { a: { port: 80 } } }, /give either "template" or "snapshot"/],
  ])
    await assert.rejects(gatewayFor(t, world, { links }), { code: 'invalid_request', message });
});
