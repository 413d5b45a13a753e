// What a link carries to a real guest and back, and how that keeps the VM awake.
import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Agent } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { range, until } from '../../../support/until.js';
import { useAppWorld } from './app-world.js';
import { at, begin, echo, LOCAL_LINKS, openSocket, refused, visit, withoutToken } from './visitor.js';

const world = useAppWorld();
const digestOf = (data) => createHash('sha256').update(data).digest('hex');

async function linked(t, name, options = {}) {
  const gateway = await gatewayFor(t, world, LOCAL_LINKS);
  const vm = await world.app(name, options);
  const link = await vm.url(8000);
  const state = async () => (await visit(at(link.url, '/state'))).json();
  return { gateway, vm, ...link, state };
}

test('a request wakes the VM, and arrives with its method, path, headers and body, less what is for Torpor', async (t) => {
  const { url, token, id, gateway } = await linked(t, 'alice');
  await world.sleep('alice');
  const { host } = new URL(url);
  const body = randomBytes(3 * 1024 * 1024);
  const own = ['X-Mixed-CASE', 'a', 'x-twice', '1', 'X-Twice', '2', 'Authorization', 'Bearer of-the-app'];
  const headers = [
    ...['Host', host, ...own, 'Cookie', `a=1; torpor_link=${token}; b="2"`, 'Content-Length', body.length],
    ...['Torpor-Token', token, 'Torpor-Id', 'forged', 'torpor_user', 'forged', 'X-Forwarded-Proto', 'ftp'],
    ...['Connection', 'close, X-Hop, Content-Length', 'X-Hop', '1', 'X-Forwarded-For', '192.0.2.1'],
  ];
  const path = `//a/../%zz?x=%20+&torpor_token=${token}&&y`;
  const seen = (await visit(url, { method: 'PATCH', path, headers, body })).json();
  assert.deepEqual([seen.method, seen.url, seen.digest], ['PATCH', '//a/../%zz?x=%20+&&y', digestOf(body)]);
  assert.deepEqual(seen.rawHeaders, [
    ...['Host', host, ...own, 'Cookie', 'a=1; b="2"', 'Content-Length', String(body.length)],
    ...['X-Forwarded-For', '192.0.2.1, 127.0.0.1', 'X-Forwarded-Proto', 'http', 'Connection', 'close'],
  ]);

  for (const secret of [token, ADMIN_TOKEN]) {
    const headers = { Authorization: `Bearer ${secret}`, Cookie: `__Host-torpor_link=${token}` };
    assert.doesNotMatch((await visit(url, { headers })).text, /authorization|cookie|torpor/i);
  }
  const inner = 'GET /count HTTP/1.1\r\nHost: a\r\n\r\n';
  const crowded = ['Host', host, ...range(1500).flatMap(() => ['a', '1']), 'Content-Length', inner.length];
  assert.equal((await visit(url, { headers: crowded, body: inner })).json().digest, digestOf(inner));
  // Java's client offers HTTP/2 with every request.
  const offer = { Connection: 'Upgrade, HTTP2-Settings', Upgrade: 'h2c', 'HTTP2-Settings': '' };
  const upgraded = (await visit(url, { method: 'POST', headers: offer, body: 'x' })).json();
  assert.deepEqual([upgraded.digest, upgraded.headers.upgrade], [digestOf('x'), undefined]);
  assert.equal((await visit(`${gateway.url}/healthz`, { headers: offer })).status, 200);
  assert.equal((await visit(at(url, '/v1/vms'))).json().url, '/v1/vms');

  const [opened] = await world.events('alice', 'tunnel.opened');
  assert.deepEqual([opened.authtype, opened.authid], ['link', id]);
  const { route, vm, status, authid } = gateway.accessLog[0];
  assert.deepEqual([route, vm, status, authid], ['link', 'alice', 200, id]);
  const recorded = [gateway.accessLog, gateway.log, await world.events(), await world.client.get('alice')];
  assert.ok(!JSON.stringify(recorded).includes(token));
});

test("a response keeps its status, headers and body, but cannot touch Torpor's cookie", async (t) => {
  const { url, state } = await linked(t, 'bob');
  const kept = ['Set-Cookie', 'a=1', 'X-Odd-cAse', 'x', 'Set-Cookie', 'b=2', 'Location', '/there'];
  const dropped = ['Set-Cookie', ' torpor_link=x', 'Clear-Site-Data', '"cookies"', 'Torpor-Error', 'forged'];
  const headers = { 'X-Answer': JSON.stringify([307, 'Look There', [...kept, ...dropped]]) };
  const answer = await visit(at(url, '/answer'), { headers });
  assert.deepEqual([answer.status, answer.statusMessage, answer.text], [307, 'Look There', 'body']);
  assert.deepEqual(answer.rawHeaders, [...kept, 'Connection', 'close', 'Transfer-Encoding', 'chunked']);
  const sized = { 'X-Answer': JSON.stringify([200, 'OK', ['Content-Length', '4']]) };
  const head = await visit(at(url, '/answer'), { method: 'HEAD', headers: sized });
  assert.deepEqual([head.headers['content-length'], head.text], ['4', '']);

  // Both bodies stream at once: each piece comes back before the next is sent.
  const { request, answered } = begin(at(url, '/mirror'), { method: 'POST' });
  request.write('one');
  const mirror = await answered;
  assert.equal(String(await once(mirror, 'data')), 'one');
  request.end('two');
  assert.equal(await text(mirror), 'two');
  const large = randomBytes(4 * 1024 * 1024);
  assert.equal(
    digestOf((await visit(at(url, '/mirror'), { method: 'PUT', body: large })).bytes),
    digestOf(large),
  );

  const agent = new Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  const early = await visit(at(url, '/refuse'), { method: 'POST', body: large, agent });
  assert.deepEqual([early.status, early.text], [413, 'too much']);

  // A read is sent again if its idle connection turns out to be closed, and a write never takes one.
  for (const method of ['GET', 'POST']) {
    await visit(at(url, '/last'));
    assert.equal((await visit(at(url, '/count'), { method })).status, 200);
  }
  const counts = await Promise.all(range(100).map(async () => (await visit(at(url, '/count'))).text));
  assert.deepEqual([new Set(counts).size, (await state()).count], [100, 102]);
});

const rawly = (text) => ({ headers: { 'X-Raw': Buffer.from(text).toString('hex') } });

/** Writes these requests at once, on a connection of their own. */
function sendRaw(url, ...requests) {
  const { host, port, search } = new URL(url);
  const socket = connect(Number(port), '127.0.0.1').on('error', () => undefined);
  const heads = requests.map((lines) => lines.replace('?', search).replace(/$/m, `\r\nHost: ${host}`));
  socket.write(heads.map((head) => `${head}\r\n\r\n`).join(''));
  return socket;
}

const upgradeTo = (path) =>
  `GET ${path}? HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ${'A'.repeat(22)}==`;

test('a broken answer is never taken for a whole one, and header bytes are never changed', async (t) => {
  const { url, gateway } = await linked(t, 'gus');
  await refused(502, at(url, '/drop'));
  for (const raw of ['SSH-2.0', 'HTTP/1.1 200 O\x01K', 'HTTP/1.1 101 Unasked', 'HTTP/1.1 099 Low']) {
    const { statusMessage, text } = await visit(at(url, '/raw'), rawly(`${raw}\r\n\r\n`));
    assert.deepEqual([statusMessage, /The server gave no answer\. /.test(text)], ['Bad Gateway', true], raw);
  }
  await assert.rejects(visit(at(url, '/cut')), /aborted/);
  const { request, answered } = begin(at(url, '/unframed'));
  request.end();
  const old = sendRaw(url, 'GET /unframed? HTTP/1.0');
  const [half] = await Promise.all([answered, once(old, 'readable')]);
  const cuts = [assert.rejects(text(half), /aborted/), assert.rejects(text(old), /ECONNRESET/)];
  await Promise.all([visit(at(url, '/reset')), ...cuts]);
  assert.equal(gateway.accessLog.filter(({ status, error }) => status === 200 && error).length, 3);

  const name = 'attachment; filename="日é.txt"';
  const bytes = Buffer.from(name).toString('latin1');
  for (const length of ['Content-Length: 2\r\n', '']) {
    const raw = `HTTP/1.1 200 OK\r\n${length}Content-Disposition: ${name}\r\nX-Name: ${name}\r\n\r\nok`;
    const { headers, text } = await visit(at(url, '/raw'), rawly(raw));
    assert.deepEqual([headers['content-disposition'], headers['x-name'], text], [bytes, bytes, 'ok']);
  }
  const sent = { method: 'POST', headers: { 'X-Name': bytes }, body: Buffer.from('x') };
  assert.equal((await visit(url, sent)).json().headers['x-name'], bytes);
});

test('visitors who pipeline, hang up or crowd in leave the VM free to sleep, and open to its owner', async (t) => {
  const { url, vm, state } = await linked(t, 'hal');
  const both = await text(sendRaw(url, 'GET /count? HTTP/1.1', 'GET /count? HTTP/1.1\r\nConnection: close'));
  assert.match(both, /\r\n\r\n1HTTP.*\r\n\r\n2$/s);
  await once(sendRaw(url, 'GET /stream? HTTP/1.1', upgradeTo('/')).resume(), 'close');
  await once(sendRaw(url, ...range(18).map(() => 'GET /stream? HTTP/1.1')).resume(), 'close');
  const streams = sendRaw(url, 'GET /stream? HTTP/1.1', 'GET /stream? HTTP/1.1');
  const unanswered = sendRaw(url, upgradeTo('/ignored'));
  await Promise.all([
    once(streams, 'data'),
    until('the handshake has arrived', async () => (await state()).ignored),
  ]);
  streams.destroy();
  unanswered.end();
  await world.sleep('hal');

  await vm.revokeUrl(url);
  const [last, ...others] = await Promise.all(range(LIMITS.linkTunnels + 1).map(() => vm.url(8000)));
  await Promise.all(others.map((link) => openSocket(link.url)));
  await refused(429, last.url);
  assert.equal((await vm.commands.run('echo here')).stdout, 'here\n');
});

test('a request in progress keeps the VM awake, and an idle connection does not', async (t) => {
  const { url, state } = await linked(t, 'carol', { keepalive: '1s' });
  const agent = new Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  const stream = async () => {
    const { request, answered } = begin(at(url, '/stream'));
    request.end();
    return answered;
  };
  const events = await stream();
  const { generation } = await world.client.get('carol');
  // This VM has the same keepalive, and is idle from later on.
  await world.app('clock', { keepalive: '1s' });
  await world.asleep('clock');
  const now = await world.client.get('carol');
  assert.deepEqual([now.state, now.generation], ['running', generation]);

  // The stream goes on through a restart of the worker, and through a forced hibernation.
  await world.host.stop('SIGKILL');
  await world.host.start();
  await world.client.evict('carol', { force: true });
  await visit(at(url, '/say'), { headers: { 'X-Text': 'first' } });
  assert.equal(String(await once(events, 'data')), 'first');
  events.destroy();
  await until('the server sees the visitor hang up', async () => (await state()).hangUps === 1);

  await visit(at(url, '/count'), { agent });
  await world.asleep('carol');
  const { request, answered } = begin(at(url, '/count'), { agent });
  request.end();
  assert.deepEqual([await text(await answered), request.reusedSocket], ['2', true]);
});

test('a WebSocket lasts through sleep, and pings neither keep the VM awake nor wake it', async (t) => {
  const { url, token, state } = await linked(t, 'dave', { keepalive: '1s' });
  await assert.rejects(openSocket(withoutToken(url)), /401/);
  await assert.rejects(openSocket(at(url, '/closed')), /403/);
  const socket = await openSocket(withoutToken(url), ['chat'], {
    headers: { Cookie: `torpor_link=${token}` },
  });
  assert.deepEqual([socket.protocol, socket.extensions], ['chat', 'permessage-deflate']);
  assert.doesNotMatch(String(await echo(socket, 'headers')), /torpor/i);
  const large = randomBytes(1024 * 1024);
  assert.deepEqual(await echo(socket, large), large);

  await echo(socket, 'ping me');
  const pinger = setInterval(() => socket.ping(), 200);
  t.after(() => clearInterval(pinger));
  const { generation } = await world.asleep('dave');
  socket.ping('are you there');
  while (String(await once(socket, 'pong')) !== 'are you there');
  assert.deepEqual(await world.client.get('dave').then((vm) => [vm.state, vm.generation]), [
    'hibernated',
    generation,
  ]);
  assert.equal(String(await echo(socket, 'awake again')), 'awake again');
  const { pings, pongs, closes } = await state();
  assert.deepEqual([pings > 0, pongs > 0, closes], [true, true, 0]);

  const other = await openSocket(url);
  other.close(4000, 'done');
  assert.deepEqual((await once(other, 'close')).map(String), ['4000', 'done']);
  const asleep = await world.asleep('dave');
  socket.close(4001);
  assert.equal((await once(socket, 'close'))[0], 4001);
  assert.deepEqual((await world.client.get('dave')).generation, asleep.generation);
});

test('a link ends its open connections when it is revoked or expires, and outlives a rollback', async (t) => {
  const { url, vm, gateway } = await linked(t, 'erin');
  const [other, socket] = [await vm.url(8000, { public: true }), await openSocket(url)];
  const [closed, spared] = [once(socket, 'close'), await openSocket(other.url)];
  await visit(url);
  await vm.revokeUrl(url);
  await refused(404, url);
  await closed;
  assert.equal(String(await echo(spared, 'still here')), 'still here');

  // On a slow machine a link can expire before its WebSocket has opened, so each try gets twice the time.
  let [brief, seconds] = [undefined, 0.5];
  const expiring = await until('a WebSocket has opened in time', async () => {
    brief = await vm.url(8000, { expiry: `${(seconds *= 2)}s` });
    return openSocket(brief.url).catch(() => undefined);
  });
  await until('it has ended', () => expiring.readyState === expiring.CLOSED);
  assert.match((await refused(410, brief.url)).message, /^This link has expired/);

  assert.equal((await visit(at(other.url, '/count'))).text, '1');
  await Promise.all([once(spared, 'close'), world.client.restore('erin', { snapshot: 'app' })]);
  assert.equal((await visit(at(other.url, '/count'))).text, '1');

  // The gateway still remembers the link, but the new VM of that name does not have it.
  await world.client.delete('erin');
  await world.app('erin');
  await refused(404, other.url);

  const last = await openSocket((await vm.url(8000)).url);
  await Promise.all([once(last, 'close'), gateway.close()]);
});

test('the visitor is told if nothing listens, and no path leads past the guest', async (t) => {
  const { vm, url } = await linked(t, 'fay');
  const { url: unheard } = await vm.url(8001);
  const page = await visit(withoutToken(unheard), {
    headers: { Accept: 'text/html', 'Torpor-Token': new URL(unheard).searchParams.get('torpor_token') },
  });
  assert.deepEqual([page.status, page.headers['content-type']], [502, 'text/html; charset=utf-8']);
  assert.match(page.text, /<h1>Nothing listens on port 8001<\/h1>/);
  await refused(502, unheard, { method: 'POST', body: randomBytes(100_000) });
  await assert.rejects(openSocket(unheard), /502/);

  const { port } = new URL(url);
  const ask = (line) => text(sendRaw(url, `${line} HTTP/1.0`));
  assert.match(await ask(`GET http://127.0.0.1:${port}/healthz?`), /^HTTP\/1.1 400 /);
  assert.equal(await ask(`CONNECT 127.0.0.1:${port}`), '');
  assert.match(await ask('POST /?'), /"content-length":"0"/);
});

test('a route gives each user a VM of their own, made on the first request', async (t) => {
  await world.prepareApp();
  const route = { snapshot: 'app', port: 8000, header: 'X-User', options: { ttl: '30d' } };
  const tokens = { web: { secret: { env: 'WEB' }, scopes: 'send', vms: 'notes-*' } };
  const file = { tokens, links: { domain: 'localhost', routes: { notes: route } } };
  const WEB = 'web-token-for-tests';
  const gateways = [await gatewayFor(t, world, file, { WEB }), await gatewayFor(t, world, file, { WEB })];
  const [url, twin] = gateways.map((gateway) => gateway.url.replace('127.0.0.1', 'notes.localhost'));
  const as = (user) => ({ 'Torpor-Token': WEB, 'X-User': user });
  const count = async (user, base = url) =>
    (await visit(`${base}/count`, { method: 'POST', headers: as(user), body: 'x' })).text;

  const first = await Promise.all([url, url, twin, twin].map((base) => count('ann@example.com', base)));
  assert.deepEqual(first.sort(), ['1', '2', '3', '4']);
  assert.equal(await count('Ann@example.com'), '1');
  const vms = await world.client.list();
  const ann = vms.find(({ labels }) => labels.user === 'ann@example.com');
  assert.deepEqual([vms.length, ann.ttl], [2, '30d']);
  assert.match(ann.name, /^notes-ann-example-com-[0-9a-f]{24}$/);
  assert.equal((await world.events(ann.name, 'vm.created'))[0].authid, 'web');

  await world.sleep(ann.name);
  assert.equal(await count('ann@example.com'), '5');
  const { headers } = (await visit(url, { headers: as('ann@example.com') })).json();
  assert.deepEqual([headers['torpor-user'], headers['torpor-token']], ['ann@example.com', undefined]);
  await world.client.delete(ann.name);
  assert.equal(await count('ann@example.com'), '1');

  const socket = await openSocket(url, [], { headers: as('ann@example.com') });
  await Promise.all([once(socket, 'close'), gateways[0].reloadWith({ ...file, tokens: {} })]);
});
