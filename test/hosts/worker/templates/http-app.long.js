// HTTP apps on real VMs. test/hosts/guest/http-bridge.test.js has the cases of HTTP itself.
import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { before, describe, test } from 'node:test';
import { MIB } from '#dist/schemas/limits.js';
import { visit } from '../../../src/gateway/links/visitor.js';
import { folderFor } from '../../../support/folders.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { buildHttpApp } from '../../../support/http-app.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { makeBareImage, writeFiles } from './images.js';

const world = useWorld({ agent: null });

/** It listens only on ::1, once /tmp/hold is gone, and answers with the digest of each body. It can wait for a signal first. */
const DIGEST_APP = `
import hashlib, http.server, os, socket, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Wait-For"]:
            api = socket.socket(socket.AF_UNIX)
            api.connect("/run/torpor/api.sock")
            api.sendall(f"POST /wait/{self.headers['Torpor-Id']}?key={self.headers['Wait-For']} HTTP/1.0\\r\\n\\r\\n".encode())
            api.makefile().read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(hashlib.sha256(body).hexdigest().encode())
class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6
time.sleep(1)
if os.path.exists("/tmp/hold"): os.truncate("/tmp/hold", 1)
while os.path.exists("/tmp/hold"): time.sleep(0.1)
Server(("::1", 9000), Handler).serve_forever()`;

describe('examples/http-app', () => {
  before(() => buildHttpApp(world));

  test('it is ready in its template, answers messages, sleeps when idle, and restarts after a crash', async () => {
    const created = await world.client.create('alice', { template: 'http-app', keepalive: '1s' });
    assert.deepEqual(created.http, { port: 8000, path: '/messages' });
    const first = await world.client.send('alice', 'héllo');
    assert.deepEqual(first.json(), { count: 1, text: 'héllo' });
    assert.equal(first.contentType, 'application/json; charset=utf-8');
    await world.asleep('alice');
    // Express refuses this body before it has read it.
    await assert.rejects(world.client.send('alice', Buffer.alloc(2 * MIB)), {
      code: 'agent_failed',
      message: /POST \/messages with 413/,
    });
    assert.deepEqual(await world.ask('alice', { a: 1 }), { count: 2, text: '{"a":1}' });
    await world.client.update('alice', { keepalive: '1h' });
    assert.equal(await world.sh('alice', 'busybox wget -qO- localhost:8000; pkill -x node'), '{"count":2}');
    assert.deepEqual(await world.ask('alice', 'again'), { count: 1, text: 'again' });
  });

  test("a route runs it as one sleeping VM for each user, which takes that user's messages too", async (t) => {
    const notes = { template: 'http-app', port: 8000, options: { keepalive: '1s' } };
    const gateway = await gatewayFor(t, world, { links: { domain: 'localhost', routes: { notes } } });
    const open = async (user) => {
      const headers = { 'Torpor-Token': ADMIN_TOKEN, 'Torpor-User': user };
      return (await visit(gateway.url.replace('127.0.0.1', 'notes.localhost'), { headers })).json();
    };
    assert.deepEqual(await open('ann'), { count: 0 });
    const [{ name }] = await world.client.list();
    await world.client.send(name, 'hello');
    await world.asleep(name);
    assert.deepEqual([await open('ann'), await open('bob')], [{ count: 1 }, { count: 0 }]);
  });

  test('a request in progress is applied once through a snapshot, a fork, a new worker, an eviction and a loss', async () => {
    const { client, host } = world;
    await client.create('bob', { template: 'http-app', checkpoint: 'never' });
    await world.sh('bob', 'pkill -STOP -x node');
    const ids = [await client.post('bob', 'first'), await client.post('bob', 'second')];
    // The request lies unread in a connection to port 8000, which is 1F40.
    await world.sh('bob', `until grep -Eq ':1F40 [^ ]+ 01 0+:0*[1-9A-F]' /proc/net/tcp6; do sleep 0.1; done`);
    await client.snapshot('bob', { name: 'halfway' });
    await host.stop('SIGKILL');
    await host.start();
    await client.evict('bob', { force: true });
    await world.sh('bob', 'pkill -CONT -x node');
    const replies = await Promise.all(ids.map((id) => client.reply('bob', id)));
    assert.deepEqual(
      replies.map((reply) => [reply.json(), reply.attempt]),
      [
        [{ count: 1, text: 'first' }, 1],
        [{ count: 2, text: 'second' }, 1],
      ],
    );

    await client.snapshot('bob');
    await world.ask('bob', 'replayed');
    process.kill((await world.machines())[0].pid, 'SIGKILL');
    assert.deepEqual(await world.ask('bob', 'fourth'), { count: 4, text: 'fourth' });

    // A fork's app finishes its parent's request, and that response is not taken for the fork's first answer.
    await client.create('twin', { snapshot: 'halfway' });
    const own = await client.post('twin', 'own');
    await world.sh('twin', 'pkill -CONT -x node');
    assert.deepEqual((await client.reply('twin', own)).json(), { count: 2, text: 'own' });
  });
});

test('a new VM waits for its own app, which can sleep on a signal, and "http" is rolled back with the agent', async () => {
  const { client } = world;
  await client.create('digest', { command: ['python3', '-c', DIGEST_APP], http: 9000 });
  await world.sh('digest', 'grep -q ":2328 .* 0A " /proc/net/tcp6');
  await world.sh('digest', 'touch /tmp/hold');
  await client.update('digest', { http: '9000/' });
  const body = randomBytes(3 * MIB);
  const digest = createHash('sha256').update(body).digest('hex');
  // A message that waits for the port lasts through a snapshot and an eviction.
  const early = await client.post('digest', body);
  await world.sh('digest', 'until [ -s /tmp/hold ]; do sleep 0.1; done');
  await client.snapshot('digest');
  await client.evict('digest', { force: true });
  await world.sh('digest', 'rm /tmp/hold');
  const reply = await client.reply('digest', early);
  assert.deepEqual([reply.text(), reply.attempt], [digest, 1]);

  await client.update('digest', { keepalive: '1s' });
  const waiting = await client.post('digest', body, { headers: { 'Wait-For': 'go' } });
  await until('the app waits', async () => (await client.get('digest')).waitingFor.includes('go'));
  await world.asleep('digest');
  await client.signal('digest', 'go');
  assert.equal((await client.reply('digest', waiting)).text(), digest);

  await client.snapshot('digest', { name: 'served' });
  await client.update('digest', { command: 'torpor-each echo plain', http: 'none' });
  assert.equal((await client.send('digest', '')).text(), 'plain\n');
  assert.deepEqual((await client.restore('digest', { snapshot: 'served' })).http, { port: 9000, path: '/' });
  assert.equal((await client.send('digest', body)).text(), digest);
});

test('an app that cannot start is named in the error', async () => {
  const http = { port: 8000, path: '/messages' };
  await assert.rejects(world.client.create('empty', { http }), {
    code: 'invalid_request',
    message: /names port 8000, but there is no "command"/,
  });
  await assert.rejects(world.client.create('broken', { command: 'echo no such module; exit 4', http }), {
    code: 'no_agent',
    message: /broken was created, but its app has not started.*code 4.*no such module/s,
  });
});

test('a build in an image with no C library fails if the app listens on another port, and says which', async (t) => {
  const folder = await writeFiles(await folderFor(t), {
    'torpor.yaml': `name: bare
base: { archive: base.tar }
command: [/opt/busybox, httpd, -f, -p, 3000]
http: 8000/messages
ready: { timeout: 3s }
maxMemoryMib: 256
diskMib: 128`,
  });
  await makeBareImage(folder);
  await assert.rejects(world.client.buildTemplate(folder), {
    code: 'build_failed',
    message: /not ready within 3s\. Nothing listens on port 8000, .* The open ports are: 3000\./,
  });
});
