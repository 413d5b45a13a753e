// One suite for both versions of torpor-http: the guest's C, under the sanitizers, and that of `torpor try`.
import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { symlink } from 'node:fs/promises';
import { createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { LocalAgent } from '#dist/hosts/tools/try/local-agent.js';
import { LIMITS, MIB } from '#dist/schemas/limits.js';
import { torporIn } from '../../support/cli.js';
import { folderFor } from '../../support/folders.js';
import { until } from '../../support/until.js';
import { buildNative } from './init/native-build.js';

const APP = fileURLToPath(new URL('../../fixtures/raw-http-app.js', import.meta.url));
const EXAMPLE = fileURLToPath(new URL('../../../examples/http-app/server.js', import.meta.url));
/** Like gunicorn, it leaves its first connection waiting while it loads. */
const LATE_LOADER = `let state = 'new';
require('net').createServer({ allowHalfOpen: true }, (socket) => {
  if (state !== 'new') return socket.end('HTTP/1.0 200 OK\\r\\n\\r\\n' + state).resume();
  state = 'loading';
  setTimeout(() => ((state = 'loaded'), socket.end()), 500);
}).listen(process.argv[1], '127.0.0.1');`;
const native = await buildNative(['native-http.c'], /^(base\/(steps|buffer)|tools\/(api|http))/);

async function listenAnywhere() {
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server;
}

async function freePort() {
  const server = await listenAnywhere();
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

async function withNativeBridge(t) {
  const folder = await folderFor(t);
  await symlink(native, join(folder, 'torpor-http'));
  return { PATH: folder + delimiter + process.env.PATH };
}

describe('torpor-http', { concurrency: true }, () => {
  testBridge('in a guest', withNativeBridge);
  testBridge('in torpor try', () => ({}));
});

function testBridge(version, makeEnv) {
  async function start(t, { timeout = '1h', command, secrets = {} } = {}) {
    const port = await freePort();
    const outcomes = [];
    let log = '';
    let sent = 0;
    const agent = await LocalAgent.start({
      command: command?.(port) ?? [process.execPath, APP, String(port), '127.0.0.1'],
      http: { port, path: '/messages?from=torpor' },
      ...{ env: await makeEnv(t), secrets, timeout, maxAttempts: 2, untilRoom: async () => {} },
      onOutput: (output) => (output.id ? outcomes.push(output) : (log += output.text)),
    });
    t.after(async () => {
      await agent.close();
      assert.doesNotMatch(log, /Sanitizer|runtime error/);
    });
    const outcomeOf = (id) => until(`${id} ends`, () => outcomes.find((one) => one.id === id));
    /** Gives the answer as text, or the failure as "code: message". */
    async function ask(order, body = '', headers = []) {
      const id = `m${++sent}`;
      agent.send(Buffer.from(body), [['Order', order], ...headers]);
      const { data, code, message } = await outcomeOf(id);
      return data?.toString() ?? `${code}: ${message}`;
    }
    const slowPid = async () => Number((await until('it works', () => /at work as (\d+)/.exec(log)))[1]);
    return { agent, port, ask, outcomeOf, slowPid, seen: async () => JSON.parse(await ask('seen')) };
  }

  describe(version, { concurrency: true }, () => {
    test('a request has the bytes and headers of a message or a timer, but no header that steers HTTP', async (t) => {
      const { ask, port, outcomeOf } = await start(t);
      const body = randomBytes(5 * MIB);
      const name = Buffer.from('Zoë').toString('latin1');
      const steering = ['Host', 'Expect', 'Accept-Encoding', 'Proxy', 'Proxy-Authorization', 'Torpor_Id'];
      const given = [['Content-Type', 'image/png'], ['X-Name', name], ...steering.map((one) => [one, 'x'])];
      const { headers, ...request } = JSON.parse(await ask('describe', body, given));
      const digest = createHash('sha256').update(body).digest('hex');
      assert.deepEqual(request, { method: 'POST', url: '/messages?from=torpor', digest });
      assert.deepEqual(headers, {
        ...{ host: `localhost:${port}`, 'accept-encoding': 'identity', connection: 'close' },
        ...{ 'content-length': String(body.length), 'content-type': 'image/png' },
        ...{ order: 'describe', 'x-name': name, 'torpor-id': 'm1', 'torpor-attempt': '1' },
        ...{ 'torpor-generation': headers['torpor-generation'], 'torpor-generation-counter': '1' },
      });
      assert.equal(await ask('remind'), 'set');
      assert.equal(String((await outcomeOf('m3')).data), 'tea application/json {"cups":2}');
    });

    test('a response may be framed in any way, and be as large as any answer', async (t) => {
      const { ask, seen } = await start(t);
      for (const order of ['sized', 'chunked', 'hinted', 'unsized', 'typed'])
        assert.equal(await ask(order), order);
      assert.equal(await ask('empty'), '');
      assert.equal(await ask('status 201'), 'the body');
      const largest = 'a'.repeat(LIMITS.replyBytes);
      assert.ok((await ask(`bytes ${largest.length}`)) === largest);
      assert.ok((await ask('echo', largest)) === largest);
      await seen();
      const tooLarge = [`bytes ${largest.length + 1}`, `bytes ${8 * MIB}`, 'endless'];
      for (const order of tooLarge) assert.match(await ask(order), /^too_large: /);
      assert.deepEqual(
        await seen(),
        tooLarge.map((order) => `${order} #1`),
      );
    });

    test('the status decides whether a failed message is tried again', async (t) => {
      const secret = 'a-secret-that-lies-across-byte-1000';
      const { ask, seen } = await start(t, { secrets: { key: secret } });
      const answered = 'agent_failed: The app answered POST /messages?from=torpor with';
      for (const [status, attempts] of Object.entries({ 400: 1, 404: 1, 408: 2, 429: 2, 500: 2, 503: 2 })) {
        assert.equal(await ask(`status ${status}`), `${answered} ${status}: the body`);
        assert.equal((await seen()).length, attempts, status);
      }
      assert.match(await ask('status 307'), /with 307, a redirect to "\/messages\/"\. .* check "http.path"/);
      assert.match(await ask('gzip'), /^agent_failed: .* with 200 in the encoding "gzip"/);
      assert.deepEqual(await seen(), ['status 307 #1', 'gzip #1']);
      assert.match(await ask(`leak ${secret}`), /with 400: \.+\[secret\]$/);
    });

    test('a response that is cut short or is not HTTP is never an answer', async (t) => {
      const { ask, seen } = await start(t);
      for (const order of ['silent', 'short', 'unfinished', 'garbage']) {
        assert.match(await ask(order), /^agent_failed: The app gave no whole HTTP response/);
        assert.deepEqual(await seen(), [`${order} #1`, `${order} #2`]);
      }
    });

    test('an app that ends is started again, and the sender learns how it ended', async (t) => {
      const { ask } = await start(t);
      assert.match(await ask('crash'), /^agent_crashed: The agent exited with code 3\..*last words/s);
      assert.match(await ask('killed'), /^agent_crashed: The agent was killed by SIGKILL/);
      assert.match(await ask('halfway'), /^agent_crashed: /);
      assert.equal(await ask('last'), 'last');
      assert.equal(await ask('sized'), 'sized');
      assert.equal(await ask('lastUnsized'), 'unsized');
      const missing = await start(t, { command: () => ['no-such-app'] });
      assert.match(await missing.ask('sized'), /code 127.*cannot run no-such-app/s);
    });

    test('a server that opens its port before it has loaded its app gets no message until then', async (t) => {
      const { ask } = await start(t, {
        command: (port) => [process.execPath, '-e', LATE_LOADER, String(port)],
      });
      assert.equal(await ask('any'), 'loaded');
    });

    test('a message waits for a port that is closed for a moment, and the app restarts if it stays closed', async (t) => {
      const { ask, seen } = await start(t);
      assert.equal(await ask('unlisten 500'), 'closed');
      assert.equal(await ask('sized'), 'sized');
      assert.deepEqual(await seen(), ['unlisten 500 #1', 'sized #1']);
      assert.equal(await ask('unlisten 600000'), 'closed');
      assert.equal(await ask('sized'), 'sized');
      assert.deepEqual(await seen(), ['sized #2']);
    });

    test('an app that finishes a cancelled message keeps its memory, and that answer is dropped', async (t) => {
      const { agent, ask, slowPid } = await start(t);
      const cancelled = ask('slow');
      const pid = await slowPid();
      agent.cancel();
      assert.match(await cancelled, /^cancelled/);
      const next = ask('atWork');
      process.kill(pid, 'SIGUSR2');
      assert.equal(await next, `0 at work in ${pid}`);
    });

    test('an app that does not finish a cancelled message is restarted before it gets the next', async (t) => {
      const { agent, ask, slowPid } = await start(t);
      const cancelled = ask('slow');
      const pid = await slowPid();
      agent.cancel();
      await cancelled;
      assert.match(await ask('atWork'), new RegExp(`^0 at work in (?!${pid}$)`));
    });

    test('a busy app is left alone for its Retry-After, unless the message times out first', async (t) => {
      const { ask, seen } = await start(t, { timeout: '5s' });
      await until('the app has started', async () => (await ask('sized')) === 'sized');
      await seen();
      assert.match(await ask('status 429 50'), /^timeout: /);
      assert.deepEqual(await seen(), ['status 429 50 #1', 'status 429 50 #2']);
    });
  });
}

test('torpor try posts each line to an app, and refuses a port that is taken or has no path', async (t) => {
  const tried = async (http, script) =>
    torporIn(await folderFor(t), ['try', '--http', http, '--', process.execPath, '-e', script], {
      input: 'one\ntwo\n',
    });
  const port = await freePort();
  // The example's own port may be in use here.
  const example = `const { prototype } = require('net').Server, { listen } = prototype;
    prototype.listen = function () { return listen.call(this, ${port}, '127.0.0.1'); };
    import(${JSON.stringify(EXAMPLE)});`;
  const { stdout, exitCode } = await tried(`${port}/messages`, example);
  assert.deepEqual([stdout, exitCode], ['{"count":1,"text":"one"}\n{"count":2,"text":"two"}', 0]);
  assert.match((await tried(`${port}`, '0')).stderr, /--http needs the path/);

  const other = await listenAnywhere();
  t.after(() => other.close());
  assert.match((await tried(`${other.address().port}/messages`, '0')).stderr, /another program listens/);
});
