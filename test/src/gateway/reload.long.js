import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { torporIn } from '../../support/cli.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';
import { deliver, hookOf, SECRET, senders } from './webhooks/senders.js';

test('at SIGHUP, "torpor up" finds a new gateway file, whose route makes a VM for one event', async (t) => {
  const home = await makeFolder();
  const up = torporIn(home, ['up', '--json', '--gateway', '127.0.0.1:0'], { env: { SECRET } });
  t.after(async () => {
    up.kill('SIGTERM');
    await up;
    await removeFolder(home);
  });
  const json = async (...words) => JSON.parse((await torporIn(home, [...words, '--json'])).stdout);
  const ended = up.then(({ stderr }) => [stderr]);
  const { gateway: url } = JSON.parse(String(await Promise.race([once(up.stdout, 'data'), ended])));
  const { stdout: token } = await torporIn(home, ['url', '--token']);

  const options = {
    command: ['torpor-each', 'sh', '-c', 'echo "$GREETING $(cat)"'],
    env: { GREETING: 'hi' },
  };
  const route = { vm: 'once', template: 'default', options, deleteAfterReply: true };
  await writeFile(join(home, 'gateway.yaml'), JSON.stringify({ webhooks: { a: hookOf('github', route) } }));
  process.kill(up.pid, 'SIGHUP');
  const send = () => deliver({ url }, 'a', senders.github({ n: 1 }, { id: 'only' }));
  await until('the webhook is served', async () => (await send()).status === 202);
  const { status } = await fetch(`${url}/v1/vms`, { headers: { authorization: `Bearer ${token}` } });
  assert.equal(status, 200, 'the token stays the same');

  const { text } = await until('it is answered', async () => (await json('webhook', 'show', 'only')).reply);
  assert.equal(text.trim(), 'hi {"n":1}');
  await until('the VM is deleted', async () => (await json('vm', 'ls')).length === 0);
});
