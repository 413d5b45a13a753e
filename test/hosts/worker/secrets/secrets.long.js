import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { SERVICE, useInternet } from '../../network/internet.js';
import { CONTRACT } from '../../../support/contract.js';
import { isolate } from '../../../support/isolated.js';
import { until } from '../../../support/until.js';

await isolate(import.meta.url);
const { internet, world } = useInternet(undefined, CONTRACT.python);

/** A token that says when it expires. */
const ISSUE = ['sh', '-c', 'echo "s3cr3t-$(( $(date +%s%3N) + 6000 ))"'];
const expiryOf = (token) => Number(token.split('-')[1]);

const write = (name, content) => writeFile(join(world.host.dataDir, name), content);
const configure = (sources) => write('secrets.yaml', JSON.stringify(sources));
const read = async (vm, name) => (await world.ask(vm, { order: 'secret', name })).result;

async function assertNoLeak() {
  const { stdout } = await execa(
    'grep',
    ['-rl', 's3cr3t', join(world.folder, 'bus'), '--exclude-dir=TORPOR_REPLIES'],
    { reject: false },
  );
  assert.equal(stdout, '');
  assert.doesNotMatch(world.host.log, /s3cr3t/);
}

for (const language of Object.keys(CONTRACT)) {
  test(`a ${language} agent with an open connection and an expiring credential works at once after a sleep`, async () => {
    await configure({ token: { command: ISSUE, ttl: '6s', templates: ['default'] } });
    const [calls, sockets] = [[], new Set()];
    internet.service = ({ headers, socket }, response) => {
      calls.push(headers.authorization);
      sockets.add(socket);
      response.end(JSON.stringify({ isValid: expiryOf(headers.authorization) > Date.now() }));
    };
    const call = () => world.ask(language, { order: 'call', address: SERVICE, secret: 'token' });
    await world.fork(language, {
      ...(language === 'node' && { command: CONTRACT.node }),
      secrets: ['token'],
      maxAttempts: 1,
    });
    await until('a connection is used twice', () => call().then(() => sockets.size < calls.length));
    const before = sockets.size;
    await world.sleep(language);
    await until('the token has expired', () => Date.now() > expiryOf(calls.at(-1)));

    assert.deepEqual([(await call()).result, sockets.size], [{ isValid: true }, before + 1]);
    const expiry = expiryOf(calls.at(-1));
    const renewed = await until('it is renewed while awake', async () => {
      const token = await read(language, 'token');
      return expiryOf(token) > expiry && token;
    });
    assert.ok(expiryOf(renewed) - 6000 < expiry, 'before it expired');
    await assertNoLeak();
  });
}

test('a secret that changed during sleep is new to the first handler, and a missing one makes messages wait', async () => {
  await configure({ key: { file: 'key.txt', templates: ['*'] } });
  await write('key.txt', '\ufeffs3cr3t-old\r\n');
  await world.fork('keeper', { secrets: ['key'], maxAttempts: 1 });
  assert.equal(await read('keeper', 'key'), 's3cr3t-old');
  await assert.rejects(world.ask('keeper', { order: 'fail', secret: 'key' }), {
    message: /told to fail \[secret\]/,
  });
  await world.sleep('keeper');
  assert.match(await world.log('keeper'), /told to fail \[secret\]/);

  await write('key.txt', '');
  const waiting = read('keeper', 'key');
  const { error } = await until('it says why', () => world.client.get('keeper').then((vm) => vm.error && vm));
  assert.match(error.message, /The secret key could not be fetched: it is empty/);
  await write('key.txt', 's3cr3t-new');
  assert.equal(await waiting, 's3cr3t-new');

  await world.client.update('keeper', { secrets: [] });
  await assert.rejects(read('keeper', 'key'), { message: /no secret named key/ });
  await assertNoLeak();
});

test('a template gets only the secrets that the operator allows it', async () => {
  await configure({ key: { file: 'key.txt', templates: ['billing'] } });
  await assert.rejects(world.fork('greedy', { secrets: ['key'] }), {
    code: 'forbidden',
    message: /template default may not have the secret key/,
  });
  await world.fork('greedy');
  await assert.rejects(world.client.update('greedy', { secrets: ['other'] }), {
    code: 'forbidden',
    message: /no secret named other/,
  });
});
