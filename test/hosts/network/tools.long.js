// What agents do with a network, under the real names and over TLS. All that the guest is told is whom to trust.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { isolate } from '../../support/isolated.js';
import { until } from '../../support/until.js';
import { useInternet } from './internet.js';
import { publishPackages } from './packages.js';

await isolate(import.meta.url);
const { internet, world } = useInternet(() => publishPackages(internet));

const TRUST = '/root/ca.pem';
const env = { NODE_EXTRA_CA_CERTS: TRUST, GIT_SSL_CAINFO: TRUST, PIP_CERT: TRUST };

/** Keeps the event loop from polling until well after a restore. It sleeps meanwhile, and so looks like an idle one. */
const BLOCK = `
const generation = () => require('node:fs').readFileSync('/run/torpor/generation', 'utf8');
function blockAcrossRestore(before = generation()) {
  const pause = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
  console.log('blocking');
  while (generation() === before) pause(500);
  pause(2000);
}`;

/** Asks the model each message, on whatever connection `fetch` has kept. After "busy", it asks for the next and blocks. */
const ASKER = `${BLOCK}
const { request } = require('node:http');
const { text } = require('node:stream/consumers');
const api = (method, path, body, onSent) =>
  new Promise((resolve) => request({ socketPath: '/run/torpor/api.sock', method, path }, resolve).end(body, onSent));
(async () => {
  for (let prompt; ; ) {
    const message = await api('GET', '/next', undefined, prompt === 'busy' ? blockAcrossRestore : undefined);
    prompt = await text(message);
    const body = JSON.stringify({ prompt });
    const answer = await fetch('https://model.test/v1/messages', { method: 'POST', body });
    await text(await api('POST', '/reply/' + message.headers['torpor-id'], await answer.text()));
  }
})();`;

/** Asks the model in its resume hook, and blocks just after each suspend. It replies with what its last resume hook got. */
const HOOKED = `${BLOCK}
const { serve, onResume, onSuspend } = require('torpor/agent');
const ask = (prompt) =>
  fetch('https://model.test/v1/messages', { method: 'POST', body: JSON.stringify({ prompt }) })
    .then((answer) => answer.json())
    .then(({ completion }) => completion, (error) => String(error.cause));
let resumed = 'never';
onSuspend(() => void setImmediate(blockAcrossRestore, generation()));
onResume(async ({ reason }) => (resumed = await ask(reason)));
serve(async () => [resumed, await ask('one'), await ask('two')]);`;

/** Has a child ask the model each message. Another child never blocks. */
const DELEGATOR = `
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { request } = require('node:http');
const { text } = require('node:stream/consumers');
const api = (method, path, body) =>
  new Promise((resolve) => request({ socketPath: '/run/torpor/api.sock', method, path }, resolve).end(body));
const ask = (prompt) =>
  fetch('https://model.test/v1/messages', { method: 'POST', body: JSON.stringify({ prompt }) })
    .then((answer) => answer.text(), (error) => JSON.stringify({ completion: String(error.cause) }))
    .then((answer) => process.send(answer));
const child = spawn('node', ['-e', 'process.on("message", ' + ask + ')'], { stdio: [0, 1, 2, 'ipc'] });
spawn('nice', ['-n', '19', 'sh', '-c', 'while :; do :; done']);
(async () => {
  for (;;) {
    const message = await api('GET', '/next');
    child.send(await text(message));
    await text(await api('POST', '/reply/' + message.headers['torpor-id'], (await once(child, 'message'))[0]));
  }
})();`;

async function trusting(vm) {
  await world.client.create(vm, { env });
  await world.client.exec(vm, ['tee', TRUST], { stdin: internet.certificate });
}

test('git clone, npm install and pip install work in a new VM, after a restore and in a fork', async () => {
  const install = (vm) =>
    world.sh(
      vm,
      `cd "$(mktemp -d)"
      git clone -q https://git.test/repo.git; cat repo/file
      npm install --silent --no-audit --no-update-notifier --cache cache greet; cat node_modules/greet/file
      pip install -q --no-cache-dir --force-reinstall --no-compile greet; cat /usr/local/lib/python3*/dist-packages/greet.py`,
    );
  const expected = 'from git\nfrom npm\nfrom pip';
  await trusting('builder');
  assert.equal(await install('builder'), expected);
  await world.sleep('builder');
  await world.client.snapshot('builder', { name: 'built' });
  await world.client.create('branch', { snapshot: 'built' });
  assert.deepEqual(await Promise.all([install('builder'), install('branch')]), [expected, expected]);
});

test("Node's fetch calls a model at the first attempt after a restore and in every fork, despite its pool", async () => {
  const ask = async (vm, prompt) => {
    const reply = await world.client.send(vm, prompt, { wait: '5m' });
    assert.deepEqual([reply.json().completion, reply.attempt], [prompt.toUpperCase(), 1]);
    return reply.json().port;
  };
  await trusting('asker');
  await world.client.update('asker', { command: ['node', '-e', ASKER] });
  const ports = [await ask('asker', 'one'), await ask('asker', 'two'), await ask('asker', 'three')];
  assert.ok(new Set(ports).size < 3, 'a connection is kept between calls');

  await world.sleep('asker');
  await world.client.snapshot('asker', { name: 'pooled' });
  for (const vm of ['fork-1', 'fork-2']) await world.client.create(vm, { snapshot: 'pooled' });
  for (const vm of ['asker', 'fork-1', 'fork-2']) await ask(vm, vm);

  await ask('asker', 'busy');
  await until('the agent blocks', async () => (await world.log('asker')).includes('blocking'));
  await world.sleep('asker');
  await ask('asker', 'frozen at work');
});

test("a resume hook's fetch works although the agent was frozen between two polls", async () => {
  await trusting('hooked');
  await world.client.update('hooked', { command: ['node', '-e', HOOKED] });
  await world.client.send('hooked', '', { wait: '5m' });
  await world.sleep('hooked');
  const reply = await world.client.send('hooked', '', { wait: '5m' });
  assert.deepEqual([reply.json(), reply.attempt], [['WAKE', 'ONE', 'TWO'], 1]);
});

test("a child process's pool works after a restore, and a child that never blocks does not hold messages for good", async () => {
  const ask = async (prompt) => (await world.client.send('parent', prompt, { wait: '5m' })).json().completion;
  await trusting('parent');
  await world.client.update('parent', { command: ['node', '-e', DELEGATOR] });
  assert.deepEqual([await ask('one'), await ask('two')], ['ONE', 'TWO']);
  await world.sleep('parent');
  assert.equal(await ask('three'), 'THREE');
});
