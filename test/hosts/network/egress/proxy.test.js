// The egress proxy's code in this process, with a client as the guest and servers on loopback as the internet.
import assert from 'node:assert/strict';
import { randomBytes, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { createServer as createHttpServer, request as httpRequest } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { connect, createServer } from 'node:net';
import { buffer, text } from 'node:stream/consumers';
import { test } from 'node:test';
import { connect as connectTls } from 'node:tls';
import { gzipSync } from 'node:zlib';
import dnsPacket from 'dns-packet';
import { createAuthority, issueCertificate } from '#dist/hosts/network/egress/certificates.js';
import { serveConnection } from '#dist/hosts/network/egress/proxy/connection.js';
import { answerQuery } from '#dist/hosts/network/egress/proxy/dns.js';
import { Policy } from '#dist/hosts/network/egress/proxy/policy.js';
import { Refusals } from '#dist/hosts/network/egress/proxy/refusals.js';
import { Upstreams } from '#dist/hosts/network/egress/proxy/upstreams.js';
import { proxySettingsOf } from '#dist/hosts/network/egress/proxy-settings.js';
import { rangeOf } from '#dist/schemas/values/network.js';
import { range, until } from '../../../support/until.js';

const VALUE = 'sk-0123456789/abcdef';
const STARS = '*'.repeat(VALUE.length);
const HOSTS = ['api.test', 'other.test'];
const [fleet, world] = [await createAuthority(), await createAuthority()];
const [proxyIdentity, serverIdentity] = [
  await issueCertificate(fleet, HOSTS),
  await issueCertificate(world, HOSTS),
];

async function listen(t, server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  server.on('connection', (socket) => t.after(() => socket.destroy()));
  t.after(() => server.close());
  return server.address().port;
}

/** A proxy whose policy has api.test and other.test, which both lead to one server. Over TLS, api.test has a secret. */
async function setUp(
  t,
  { isPlain = false, handle = (_request, response) => response.end('ok'), secret = {} } = {},
) {
  const [seen, refused, lookedUp] = [[], [], []];
  const serve = (request, response) => {
    seen.push(request);
    handle(request, response);
  };
  const server = isPlain ? createHttpServer(serve) : createHttpsServer(serverIdentity, serve);
  const port = await listen(t, server);
  const policy = new Policy((name) => {
    lookedUp.push(name);
    return Promise.resolve(name === 'inner.test' ? ['10.0.0.1'] : ['10.0.0.1', '127.0.0.1']);
  });
  const deps = { policy, upstreams: new Upstreams(policy), refusals: { report: (one) => refused.push(one) } };
  const bound = {
    ...{ name: 'key', value: VALUE, placeholder: 'held', expiresAtMs: null, header: 'authorization' },
    ...{ hosts: [{ host: 'api.test', port }], ca: world.cert, identity: proxyIdentity, ...secret },
  };
  const configure = ({
    names = [...HOSTS, 'inner.test', '*.wild.test'],
    secrets = [bound],
    keep = [],
  } = {}) => {
    const entries = names.map((name) => `${name}:${port}`);
    const settings = proxySettingsOf({ entries, own: [], bus: [] }, { secrets, keep });
    settings.rulesForNames.unshift({ ...rangeOf('127.0.0.1'), isOpen: true });
    policy.replace(settings);
    deps.upstreams.endForbidden();
  };
  configure();
  const accept = (socket) =>
    void serveConnection(
      deps,
      socket.on('error', () => {}),
      { address: '192.0.0.8', port },
    );
  const proxyPort = await listen(t, createServer({ allowHalfOpen: true }, accept));
  const dial = (servername = 'api.test') =>
    isPlain
      ? connect(proxyPort, '127.0.0.1')
      : connectTls({ port: proxyPort, host: '127.0.0.1', servername, ca: [fleet.cert, world.cert] });
  const send = (options = {}) =>
    httpRequest({
      createConnection: () => dial(),
      ...options,
      headers: { host: 'api.test', ...options.headers },
    });
  const ask = async (options = {}) => {
    const [response] = await once(send(options).end(options.body), 'response');
    return Object.assign(response, { body: await text(response) });
  };
  return { server, deps, bound, seen, refused, lookedUp, configure, dial, send, ask };
}

/** Sends raw requests on one connection, and returns the status of each response. */
async function statuses(socket, ...requests) {
  socket.write(requests.map((request) => `${request}\r\n\r\n`).join(''));
  return [...(await text(socket)).matchAll(/HTTP\/1\.1 (\d+)/g)].map(([, status]) => Number(status));
}

test('a bound host gets the secret in the form that the operator or the placeholder asks for', async (t) => {
  const { ask, seen, configure, bound } = await setUp(t);
  const basic = (pair) => `Basic ${btoa(pair)}`;
  const cases = [
    [{}, undefined, `Bearer ${VALUE}`],
    [{}, "Bearer the guest's own", `Bearer ${VALUE}`],
    [{}, 'token held', `token ${VALUE}`],
    [{}, 'Bearer padding-held', `Bearer ${VALUE}`],
    [{}, basic('git:held'), basic(`git:${VALUE}`)],
    [{}, basic('held:'), basic(`${VALUE}:`)],
    [{ scheme: 'Bot' }, 'held', `Bot ${VALUE}`],
    [{ username: 'robot' }, undefined, basic(`robot:${VALUE}`)],
    [{ value: 'Key abc' }, 'Bearer held', 'Key abc'],
  ];
  for (const [fields, sent, expected] of cases) {
    configure({ secrets: [{ ...bound, ...fields }] });
    await ask({ headers: sent && { Authorization: sent } });
    assert.deepEqual(seen.at(-1).headersDistinct.authorization, [expected]);
  }
  configure({ secrets: [bound, { ...bound, name: 'second', placeholder: 'held-2', value: 'second-value' }] });
  await ask({ headers: { authorization: 'Bearer held-2' } });
  assert.equal(seen.at(-1).headers.authorization, 'Bearer second-value');
});

test('another host is not decrypted, and plain HTTP never gets the secret', async (t) => {
  const { dial, seen } = await setUp(t);
  const socket = dial('OTHER.test');
  await once(socket, 'secureConnect');
  assert.equal(socket.getPeerCertificate().fingerprint, new X509Certificate(serverIdentity.cert).fingerprint);
  assert.deepEqual(await statuses(socket, 'GET / HTTP/1.1\r\nHost: api.test\r\nConnection: close'), [200]);
  const plain = await setUp(t, { isPlain: true });
  await plain.ask({ headers: { authorization: 'Bearer held' } });
  assert.deepEqual(
    [seen[0].headers.authorization, plain.seen[0].headers.authorization],
    [undefined, 'Bearer held'],
  );
});

test('a TLS name that is not allowed, has a closed address or is missing is refused, and only allowed ones are looked up', async (t) => {
  const { dial, refused, lookedUp } = await setUp(t);
  for (const name of ['evil.test', 'wild.test', 'api.test.evil.test', 'inner.test', ''])
    await assert.rejects(once(dial(name), 'secureConnect'), /access denied/);
  assert.deepEqual(
    refused.map(({ reason }) => reason),
    ['name', 'name', 'name', 'address', 'unnamed'],
  );
  assert.deepEqual(lookedUp, ['inner.test']);
});

test('each request of a connection is checked', async (t) => {
  const good = 'GET / HTTP/1.1\r\nHost: api.test';
  const bad = [
    'GET / HTTP/1.1\r\nHost: evil.test',
    'GET / HTTP/1.1',
    'GET / HTTP/1.1\r\nHost: api.test\r\nHost: evil.test',
    'GET http://evil.test/ HTTP/1.1\r\nHost: api.test',
    'GET http://api.test@evil.test/ HTTP/1.1\r\nHost: api.test',
    'GET / HTTP/1.1\r\nHost: api.test:1@evil.test',
    'TRACE / HTTP/1.1\r\nHost: api.test',
  ];
  for (const isPlain of [true, false]) {
    const { dial, seen } = await setUp(t, { isPlain });
    const all = isPlain ? bad : [...bad, 'GET / HTTP/1.1\r\nHost: other.test'];
    for (const request of all) assert.deepEqual(await statuses(dial(), good, request), [200, 403], request);
    assert.deepEqual(await statuses(dial(), 'CONNECT evil.test:443 HTTP/1.1\r\nHost: api.test'), [403]);
    assert.equal(seen.length, all.length);

    const upgrade =
      'GET http://api.test?a HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade, close\r\nUpgrade: h2c';
    assert.deepEqual(await statuses(dial(), upgrade), [200]);
    assert.deepEqual([seen.at(-1).url, seen.at(-1).headers.upgrade], ['/?a', undefined]);
  }
});

test('a client of another protocol is refused, and a silent one when its time is up', async (t) => {
  const { dial, refused } = await setUp(t, { isPlain: true });
  const closed = (socket) =>
    new Promise((resolve) =>
      socket
        .on('error', () => {})
        .resume()
        .once('close', resolve),
    );
  await Promise.all([closed(dial().end('SSH-2.0-client\r\n')), closed(dial())]);
  assert.deepEqual(
    refused.map(({ reason, protocol }) => `${protocol} ${reason}`),
    ['tcp unnamed', 'tcp unnamed'],
  );
});

test('a server whose certificate is not trusted, or is for another name, is sent nothing', async (t) => {
  const { ask, seen, refused, configure, bound, server } = await setUp(t, { secret: { ca: undefined } });
  assert.match((await ask()).body, /certificate could not be verified/);
  server.setSecureContext(await issueCertificate(world, ['other.test']));
  configure({ secrets: [{ ...bound, ca: world.cert }] });
  assert.equal((await ask()).statusCode, 502);
  assert.deepEqual([seen, refused.map(({ reason }) => reason)], [[], ['certificate', 'certificate']]);
});

test('a secret that the server sends back is masked: in headers, across chunks, encoded and compressed', async (t) => {
  const handle = ({ url, headers: { authorization } }, response) => {
    if (url === '/gzip') response.setHeader('content-encoding', 'gzip').end(gzipSync(authorization));
    else if (url === '/zstd') response.setHeader('content-encoding', 'zstd').end(authorization);
    else {
      response.writeHead(302, `Not ${VALUE}`, {
        location: `https://other.test/?${encodeURIComponent(VALUE)}`,
      });
      for (const character of authorization) response.write(character);
      response.end(' sk-0');
    }
  };
  const { ask } = await setUp(t, { handle });
  const { statusCode, statusMessage, headers, body } = await ask();
  assert.deepEqual(
    [statusCode, statusMessage, headers.location, body],
    [302, `Not ${STARS}`, `https://other.test/?${STARS}**`, `Bearer ${STARS} sk-0`],
  );
  assert.match(
    (await ask({ path: '/gzip', headers: { authorization: `Basic ${btoa('a:held')}` } })).body,
    /^Basic \*+=*$/,
  );
  const unknown = await ask({ path: '/zstd' });
  assert.deepEqual([unknown.statusCode, unknown.body.includes(VALUE)], [502, false]);
});

test('a large upload streams through in both framings, while its echo streams back', async (t) => {
  const { send } = await setUp(t, { handle: (request, response) => request.pipe(response) });
  const body = randomBytes(8_000_000);
  for (const headers of [
    { 'content-length': body.length },
    { 'transfer-encoding': 'chunked', expect: '100-continue' },
  ]) {
    const request = send({ method: 'PUT', headers });
    request.write(body.subarray(0, 1000));
    const [response] = await once(request, 'response');
    request.end(body.subarray(1000));
    assert.ok(body.equals(await buffer(response)));
  }
});

test('a WebSocket gets the secret, has it masked without delaying a frame, and ends when the secret is revoked', async (t) => {
  const { server, send, configure } = await setUp(t);
  const frame = (payload) => Buffer.concat([Buffer.from([0x81, payload.length]), Buffer.from(payload)]);
  server.on('upgrade', ({ headers }, socket) => {
    socket
      .on('error', () => {})
      .write('HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n');
    socket.write(frame(`${headers.authorization} ${headers['sec-websocket-extensions']}`));
    socket.pipe(socket);
  });
  const headers = {
    connection: 'Upgrade',
    upgrade: 'websocket',
    'sec-websocket-extensions': 'permessage-deflate',
  };
  const [, socket, head] = await once(send({ headers }).end(), 'upgrade');
  let heard = head;
  socket.on('data', (data) => (heard = Buffer.concat([heard, data]))).write(frame('ends with sk-'));
  const expected = Buffer.concat([frame(`Bearer ${STARS} undefined`), frame('ends with sk-')]);
  await until('both frames have come', () => heard.length >= expected.length);
  assert.deepEqual(heard, expected);

  configure({ secrets: [], keep: ['key'] });
  socket.write(frame('kept'));
  await until('it still echoes', () => heard.includes('kept'));
  configure({ secrets: [] });
  await until('it has ended', () => socket.on('error', () => {}).destroyed);
});

test('a renewed secret is used at once, an expired one is not, and a name that is taken away ends its connections', async (t) => {
  const { ask, dial, seen, configure, bound } = await setUp(t);
  const kept = dial();
  const again = { createConnection: () => kept, headers: { connection: 'keep-alive' } };
  await ask(again);
  configure({ secrets: [{ ...bound, value: 'renewed' }] });
  kept.write('GET / HTTP/1.1\r\nHost: api.test\r\n\r\n');
  await until('the second request has come', () => seen.length === 2);
  assert.equal(seen[0].socket, seen[1].socket, "the server's connection is kept too");
  configure({ secrets: [{ ...bound, expiresAtMs: Date.now() }] });
  await ask();
  assert.deepEqual(
    seen.map(({ headers }) => headers.authorization),
    [`Bearer ${VALUE}`, 'Bearer renewed', undefined],
  );

  const passed = dial('other.test').on('error', () => {});
  await once(passed, 'secureConnect');
  configure({ names: ['api.test'] });
  await until('it has ended', () => passed.resume().destroyed);
});

test('DNS answers only for allowed names, and looks up none that the guest made up', async (t) => {
  const { deps, lookedUp, refused } = await setUp(t);
  const query = async (name, type = 'A') => {
    const packet = dnsPacket.encode({ id: 7, type: 'query', questions: [{ name, type }] });
    const { id, rcode, answers } = dnsPacket.decode(await answerQuery(deps, packet));
    return [id, rcode, ...answers.map(({ data }) => data)].join(' ');
  };
  assert.equal(await query('API.test'), '7 NOERROR 127.0.0.1');
  assert.equal(await query('inner.test'), '7 NOERROR 192.0.0.8');
  assert.equal(await query('data.more.wild.test'), '7 NOERROR 192.0.0.8');
  assert.equal(await query('api.test', 'TXT'), '7 NOERROR');
  for (const type of ['A', 'AAAA']) assert.equal(await query('data.api.test', type), '7 NXDOMAIN');
  assert.equal(await answerQuery(deps, Buffer.from('garbage')), undefined);
  assert.deepEqual(lookedUp, ['api.test', 'inner.test']);
  assert.deepEqual(refused, [{ reason: 'name', protocol: 'dns', name: 'data.api.test' }]);
});

test('a flood of refusals is reported as a burst, and then as one count', async () => {
  const sent = [];
  const refusals = new Refusals((refusal) => sent.push(refusal) > 0);
  for (const number of range(1000))
    refusals.report({ reason: 'name', protocol: 'dns', name: `${number}\n.test` });
  assert.equal(sent.length, 10);
  await until('the rest are reported', () => sent.length > 10);
  assert.deepEqual(sent.slice(10), [{ reason: 'name', protocol: 'dns', name: '1000?.test', count: 990 }]);
});

test('a broken answer is never taken for a whole one, and header bytes are never changed', async (t) => {
  const raw = (head) => ({ headers: { 'X-Raw': Buffer.from(head).toString('hex') } });
  const handle = ({ socket, headers }) => socket.write(Buffer.from(headers['x-raw'], 'hex'));
  const { ask, send, seen } = await setUp(t, { isPlain: true, handle });
  assert.equal((await ask(raw('HTTP/1.1 200 O\x01K\r\nContent-Length: 0\r\n\r\n'))).statusCode, 502);

  const name = 'attachment; filename="日é.txt"';
  const bytes = Buffer.from(name).toString('latin1');
  const sized = await ask(
    raw(`HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Disposition: ${name}\r\n\r\nok`),
  );
  assert.equal(sized.headers['content-disposition'], bytes);

  const [unframed] = await once(
    send(raw(`HTTP/1.0 200 OK\r\nX-Name: ${name}\r\n\r\nhalf`)).end(),
    'response',
  );
  assert.equal(unframed.headers['x-name'], bytes);
  await once(unframed, 'readable');
  seen.at(-1).socket.resetAndDestroy();
  await assert.rejects(text(unframed), /aborted/);
});

test('a header behind thousands of others is still checked, and still frames its body', async (t) => {
  const handle = (request, response) => request.resume().on('end', () => response.end());
  const { dial, seen, server } = await setUp(t, { handle });
  server.maxHeadersCount = 0;
  const head = `POST / HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n${'a: 1\r\n'.repeat(1500)}`;
  assert.deepEqual(await statuses(dial(), `${head}Host: other.test`), [403]);
  const inner = 'TRACE / HTTP/1.1\r\nHost: other.test';
  assert.deepEqual(
    await statuses(dial(), `${head}Content-Length: ${inner.length + 4}\r\n\r\n${inner}`),
    [200],
  );
  assert.deepEqual(
    seen.map(({ method, headers }) => [method, headers['content-length']]),
    [['POST', String(inner.length + 4)]],
  );
});

test('an escaped Basic form and the value from before a renewal are masked, and a coded body is refused', async (t) => {
  const handle = ({ url, headers }, response) => {
    if (url === '/coded') response.setHeader('Transfer-Encoding', 'gzip, chunked').end(gzipSync(VALUE));
    else response.end(url === '/old' ? VALUE : encodeURIComponent(headers.authorization.slice(6)));
  };
  const { ask, configure, bound } = await setUp(t, { handle, secret: { value: `${VALUE}???>>>` } });
  assert.match((await ask({ headers: { authorization: `Basic ${btoa('ab:held')}` } })).body, /^\*+(%3D)*$/);
  assert.equal((await ask({ path: '/coded' })).statusCode, 502);
  for (const value of [VALUE, 'sk-renewed', 'sk-renewed']) configure({ secrets: [{ ...bound, value }] });
  assert.equal((await ask({ path: '/old' })).body, STARS);
});

test('a connection that is not decrypted ends when its name gets a secret', async (t) => {
  const { dial, configure } = await setUp(t);
  configure({ secrets: [] });
  const socket = dial().on('error', () => {});
  await once(socket.resume(), 'secureConnect');
  configure();
  await until('it has ended', () => socket.destroyed);
});
