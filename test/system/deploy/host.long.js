import assert from 'node:assert/strict';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { test } from 'node:test';
import { connect } from 'torpor';
import { torporIn } from '../../support/cli.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { DRIVER, seedTemplate } from '../../support/template.js';
import { TestHost } from '../../support/test-host.js';
import { until } from '../../support/until.js';
import { startDeployedBus } from './bus.js';

const AGENT = `
  api() { curl -sf --unix-socket /run/torpor/api.sock "$@"; }
  while api -D /tmp/head -o /tmp/body http://torpor/next; do
    id=$(grep -i '^torpor-id:' /tmp/head | tr -d '\\r' | cut -d' ' -f2)
    api -d part "http://torpor/chunk/$id"
    echo "answering $id"
    api --data-binary @/tmp/body "http://torpor/reply/$id"
  done`;

test('every role does its work on the deployed bus, with a real host and VM', async (t) => {
  const folder = await makeFolder();
  const undo = [() => removeFolder(folder)];
  t.after(async () => {
    for (const step of undo.reverse()) await step();
  });
  const cluster = await startDeployedBus(join(folder, 'bus'));
  undo.push(cluster.stop);
  const { url } = cluster;
  const variablesOf = (role) => {
    const { user, password, caFile } = cluster.as(role);
    return { NATS_URL: url, NATS_USER: user, NATS_PASSWORD: password, NATS_CA: caFile };
  };
  const clientOf = async (role) => {
    const client = await connect({ url, ...cluster.as(role) });
    undo.push(() => client.close());
    return client;
  };

  const [dataDir, store] = [join(folder, 'host'), join(folder, 'store')];
  await seedTemplate(dataDir, store);
  const settings = Object.entries(variablesOf('host')).map((pair) => pair.join('='));
  const host = new TestHost({ url, dataDir, store, driver: DRIVER }, ['env', ...settings]);
  undo.push(() => host.stop('SIGKILL'));
  await host.start();

  const [operator, publisher] = [await clientOf('operator'), await clientOf('publisher')];
  await operator.create('alice', { command: ['sh', '-c', AGENT] });
  const chunks = [];
  const reply = await publisher.send('alice', 'one', { onChunk: (chunk) => chunks.push(chunk.text()) });
  assert.deepEqual([reply.text(), chunks], ['one', ['part']]);
  assert.equal((await publisher.reply('alice', reply.id)).text(), 'one');

  const stdout = new PassThrough();
  await operator.execLive('alice', ['cat'], { stdin: ['live'], stdout, stderr: stdout });
  assert.equal(String(stdout.read()), 'live');
  await operator.signal('alice', 'go');
  await operator.snapshot('alice', { name: 'kept' });
  await operator.evict('alice');
  await until('alice is let go', async () => (await operator.get('alice')).host === null);
  const narrow = await clientOf('publisher-alice');
  assert.equal((await narrow.send('alice', 'two', { id: 'second' })).text(), 'two');
  assert.equal((await narrow.send('alice', 'again', { id: 'second', wait: '60s' })).text(), 'two');
  assert.match((await operator.logs('alice').next()).value.text, /answering/);

  const agentCalls = async (method, path, body = '{}') => {
    const curl = [
      'curl',
      '-s',
      '--fail-with-body',
      '--unix-socket',
      '/run/torpor/api.sock',
      '-X',
      method,
      '-d',
      body,
    ];
    const { exitCode, stdout } = await operator.exec('alice', [...curl, `http://torpor${path}`]);
    assert.equal(exitCode, 0, stdout);
    return stdout && JSON.parse(stdout);
  };
  const { vm: child } = await agentCalls(
    'POST',
    '/children',
    JSON.stringify({ command: ['sh', '-c', AGENT] }),
  );
  const posted = await agentCalls('POST', `/inbox/${child}`, 'from its parent');
  assert.equal((await operator.reply(child, posted.id)).text(), 'from its parent');
  await agentCalls('DELETE', `/children/${child}`, '');
  await agentCalls('POST', '/forks');

  await assert.rejects(publisher.send('nobody', 'lost'), { code: 'not_found' });
  const [{ letter }] = await until('the letter is kept', async () => {
    const letters = await operator.listLetters('nobody');
    return letters.length > 0 && letters;
  });
  assert.equal(Buffer.from((await operator.readLetter('nobody', letter)).data).toString(), 'lost');
  await operator.deleteLetter('nobody', letter);

  const listed = await torporIn(folder, ['vm', 'ls'], { env: variablesOf('operator') });
  assert.match(listed.stdout, /alice/, listed.stderr);
  await operator.delete('alice');
  await until('its fork has gone with it', async () => (await operator.list()).length === 0);
  await operator.deleteSnapshot('kept');

  const trail = await torporIn(folder, ['audit', 'vm', 'alice'], { env: variablesOf('auditor') });
  assert.match(
    trail.stdout,
    /vm\.created\tuser:operator[^]*restored\tuser:publisher-alice[^]*deleted\tuser:operator/,
  );

  assert.equal(await host.stop(), 0);
  assert.doesNotMatch(host.log, /does not let this user/);
  assert.equal((await operator.listTemplates()).length, 1, 'with no host, the operator reads the bus');
});
