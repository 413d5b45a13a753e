// A gateway that reads its file again.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { execa } from 'execa';
import { MAIN, torporIn } from '../../support/cli.js';
import { gatewayFor } from '../../support/gateway.js';
import { range, until } from '../../support/until.js';
import { eventOf, Rig } from '../audit/rig.js';
import { deliver, hookOf, SECRET, senders } from './webhooks/senders.js';

const rig = new Rig();
before(() => rig.start());
after(() => rig.stop());

const ENV = { SECRET, OTHER: 'another-secret-for-tests', THIRD: 'a-third-secret-for-tests' };
const get = (url, token) => fetch(url, { headers: { authorization: `Bearer ${token}` } });

test('SIGHUP puts a new file in force, and a wrong one leaves the old in force', async (t) => {
  const [file, secretFile] = ['reloaded.yaml', 'secret'].map((name) => join(rig.folder, name));
  const fileWith = (hook, route) =>
    `webhooks:\n  ${hook}:\n    provider: github\n    secret: { file: secret }\n    routes: [${route}]\n`;
  await writeFile(secretFile, 'first');
  await writeFile(file, fileWith('a', '{ vm: one }'));
  const child = torporIn(rig.folder, [
    'gateway',
    '--config',
    file,
    '--listen',
    '0',
    '--json',
    '--url',
    rig.url,
  ]);
  t.after(() => (child.kill(), child));
  let log = '';
  child.stderr.on('data', (data) => (log += data));
  const gateway = JSON.parse(String(await once(child.stdout, 'data')));
  const reload = (expected) => {
    log = '';
    process.kill(child.pid, 'SIGHUP');
    return until(`the log has ${expected}`, () => expected.test(log));
  };
  let count = 0;
  const send = async (hook, secret) => {
    const { status, text } = await deliver(gateway, hook, senders.github({ n: ++count }, { secret }));
    return JSON.parse(text).stored?.[0].vm ?? status;
  };
  assert.deepEqual([await send('a', 'first'), await send('b', 'first')], ['one', 404]);

  await writeFile(secretFile, 'second');
  await writeFile(file, fileWith('b', '{ vm: two }'));
  await reload(/has reloaded/);
  assert.deepEqual(
    [await send('a', 'first'), await send('b', 'first'), await send('b', 'second')],
    [404, 401, 'two'],
  );

  for (const [text, reason] of [
    [fileWith('b', '{ vm: three, tmplate: x }'), /earlier settings.*line 5.*tmplate/],
    [
      fileWith('b', '{ vm: three }').replace('file: secret', 'file: missing'),
      /earlier settings.*cannot be read/,
    ],
    ['webhooks: [', /earlier settings.*not valid YAML/],
    ['', /earlier settings.*never runs without authentication/],
  ]) {
    await writeFile(file, text);
    await reload(reason);
    assert.equal(await send('b', 'second'), 'two');
  }
  await writeFile(file, `listen: 1\n${fileWith('b', '{ vm: three }')}`);
  await reload(/takes effect when the gateway is restarted.*has reloaded/s);
  assert.equal(await send('b', 'second'), 'three');
  child.kill('SIGTERM');
  assert.equal((await child).exitCode, 0);
});

test('on a terminal, SIGHUP reloads, and the hang-up of the terminal stops the gateway', async (t) => {
  const env = { NODE: process.execPath, MAIN, NATS_URL: rig.url, TORPOR_GATEWAY_TOKEN: ENV.OTHER };
  const command = 'echo "pid $$"; exec "$NODE" "$MAIN" gateway --listen 0';
  const terminal = execa('script', ['--quiet', '--command', command, '/dev/null'], { env, reject: false });
  t.after(() => terminal.kill('SIGKILL'));
  let output = '';
  terminal.stdout.on('data', (data) => (output += data));
  const [, pid, url] = await until('it listens', () => /pid (\d+).*listening at (http:[^"]+)/s.exec(output));
  process.kill(Number(pid), 'SIGHUP');
  await until('it has reloaded', () => output.includes('has reloaded'));
  assert.equal((await fetch(`${url}/healthz`)).status, 200);
  terminal.kill('SIGKILL');
  await until('it has stopped', async () => !(await fetch(`${url}/healthz`).catch(() => false)));
});

test("a reload ends the streams of a token that it removes, and leaves another token's open", async (t) => {
  const [kept, removed] = ['OTHER', 'THIRD'].map((env) => ({ secret: { env }, scopes: 'read' }));
  const gateway = await gatewayFor(t, rig, { tokens: { kept, removed } }, ENV);
  await rig.publish(eventOf('watched', 1));
  const url = `${gateway.url}/v1/events?follow=true&vm=watched`;
  const [open, ending] = await Promise.all([get(url, ENV.OTHER), get(url, ENV.THIRD)]);
  await gateway.reloadWith({ tokens: { kept } });
  assert.match(await ending.text(), /The token removed was changed or removed/);
  assert.equal((await get(url, ENV.THIRD)).status, 401);

  const next = eventOf('watched', 2);
  await rig.publish(next);
  let text = '';
  for await (const piece of open.body) if ((text += Buffer.from(piece).toString()).includes(next.id)) break;
  assert.ok(text.includes(next.id));
});

test('a body that is on its way during a reload is checked against the new secret', async (t) => {
  const hook = hookOf('github', { vm: 'slow' });
  const gateway = await gatewayFor(t, rig, { webhooks: { slow: hook } }, ENV);
  const { body, headers } = await senders.github({});
  const sending = request(`${gateway.url}/hooks/slow`, {
    method: 'POST',
    headers: { ...headers, expect: '100-continue' },
  });
  await once(sending, 'continue');
  await gateway.reloadWith({ webhooks: { slow: { ...hook, secret: { env: 'OTHER' } } } });
  const [response] = await once(sending.end(body), 'response');
  assert.equal(response.resume().statusCode, 401);
});

test('a reload moves an outbound target, and what it is owed follows', async (t) => {
  const heard = [];
  const server = createServer(({ url, headers }, response) => {
    heard.push(`${url} ${headers['webhook-id']}`);
    response.writeHead(url === '/new' ? 204 : 500).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  const fileWith = (path) => {
    const url = `http://127.0.0.1:${server.address().port}${path}`;
    return { outbound: { crm: { url, secret: { env: 'SECRET' }, events: 'vm.*' } } };
  };
  const gateway = await gatewayFor(t, rig, fileWith('/old'), ENV);
  const [owed, later] = [eventOf('moved', 1), eventOf('moved', 2)];
  await rig.publish(owed);
  await until('the old URL has refused it', () => heard.length > 0);
  await gateway.reloadWith(fileWith('/new'));
  await rig.publish(later);
  await until(
    'the new URL has both',
    () => new Set(heard.filter((line) => line.startsWith('/new'))).size === 2,
  );
  assert.equal(new Set(heard.filter((line) => line.startsWith('/old'))).size, 1);
});

test('each replay and resend is answered while the gateway reloads, under the names of the file in force', async (t) => {
  const fileOf = (version, ...names) => {
    const target = { url: `http://127.0.0.1:1/${version}`, secret: { env: 'SECRET' }, events: 'none.*' };
    const each = (value) => Object.fromEntries(names.map((name) => [name, value]));
    return { webhooks: each(hookOf('github', { ignore: true })), outbound: each(target) };
  };
  // A gateway that serves the name finds neither the entry nor the letter.
  const codesOf = (name) =>
    Promise.all(
      [
        rig.bus.live.webhook(name).request({ entry: '999999-1' }),
        rig.bus.live.outbound(name).request({ vm: 'a', letter: 'a'.repeat(20) }),
      ].map((answer) => answer.catch(({ code }) => code)),
    );
  const gateway = await gatewayFor(t, rig, fileOf(0, 'kept', 'only-0'), ENV);
  const codes = new Set();
  let isReloading = true;
  const asking = range(4).map(async () => {
    while (isReloading) for (const code of await codesOf('kept')) codes.add(code);
  });
  try {
    for (const version of [1, 2, 3]) {
      await gateway.reloadWith(fileOf(version, 'kept', `only-${version}`));
      const [added, removed] = await Promise.all([
        codesOf(`only-${version}`),
        codesOf(`only-${version - 1}`),
      ]);
      assert.deepEqual([...added, ...removed], ['not_found', 'not_found', 'no_host', 'no_host']);
    }
  } finally {
    isReloading = false;
    await Promise.all(asking);
  }
  assert.deepEqual([...codes], ['not_found']);
});
