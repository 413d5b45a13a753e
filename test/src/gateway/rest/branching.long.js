// What takes several real VMs, or a large file.
import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { apiFor } from './http.js';
import { mcpFor } from '../mcp/mcp-client.js';

const world = useWorld({ agent: null });

test('over REST, an attempt is rolled back, a race is won, and a fork is merged', async (t) => {
  const { admin } = await apiFor(t, world);
  await world.client.create('dev');
  const attempt = async (command) => (await admin.json('POST /v1/vms/dev/attempt', { command })).rolledBack;
  assert.deepEqual(
    [await attempt('echo 1 > /data/n'), await attempt('echo 2 > /data/n; false')],
    [false, true],
  );
  assert.equal(await world.sh('dev', 'cat /data/n'), '1');

  const run = ['echo 5 > /data/n', 'echo 9 > /data/n', 'echo broke $TORPOR_BRANCH; false'];
  const events = await admin.events('POST /v1/vms/dev/race', {
    run,
    score: 'cat /data/n',
    scoreBy: 'output',
  });
  const { winner, branches } = events.at(-1).data;
  assert.deepEqual(
    events.map(({ event }) => event),
    ['verdict', 'verdict', 'verdict', 'result'],
  );
  assert.deepEqual(
    branches.map(({ verdict }) => verdict),
    ['lost', 'won', 'failed'],
  );
  assert.deepEqual([winner, branches[2].output], [branches[1].name, 'broke 3\n']);
  assert.equal(await world.sh('dev', 'cat /data/n'), '9');

  await admin.json('POST /v1/vms/dev/forks', { names: ['side'] });
  await Promise.all(['dev', 'side'].map((vm) => world.sh(vm, `echo ${vm} > /data/n`)));
  const folder = '/data';
  assert.match((await admin.json('POST /v1/vms/side/diff', { folder })).changes[0].patch, /-9\n\+side/);
  const [conflict] = (await admin.refused(409, 'POST /v1/vms/side/merge', { folder })).conflicts;
  assert.deepEqual([conflict.path, conflict.parent], ['n', 'dev\n']);
  await admin.json('POST /v1/vms/side/merge', { folder, resolve: { n: { content: 'both' } } });
  assert.equal(await world.sh('dev', 'cat /data/n'), 'both');
});

test('a large file passes both ways, a broken upload changes nothing, and a hang-up ends a race', async (t) => {
  const { admin } = await apiFor(t, world);
  await world.client.create('dev');
  const [line, bytes] = ['/v1/vms/dev/files?path=/data/file', randomBytes(16 * 2 ** 20)];
  await admin.json(`PUT ${line}`, bytes);
  const slow = admin.begin(`PUT ${line}`, 'Content-Length: 100');
  slow.socket.write('half');
  assert.equal(await slow.status, 408);
  const digestOf = (data) => createHash('sha256').update(Buffer.from(data)).digest('hex');
  assert.equal(digestOf(await (await admin.fetch(`GET ${line}`)).arrayBuffer()), digestOf(bytes));

  const leaving = new AbortController();
  const racing = assert.rejects(
    admin.fetch('POST /v1/vms/dev/race', { run: ['sleep 600'], score: 'true' }, leaving),
  );
  await until(
    'the branch runs',
    async () => (await world.client.list()).filter(({ state }) => state === 'running').length === 2,
  );
  leaving.abort();
  await racing;
  await until('the branch is deleted', async () => (await world.client.list()).length === 1);
});

test('over MCP, real files are rolled back and promoted, and a cancelled call kills its command', async (t) => {
  const { use } = await mcpFor(t, { NATS_URL: world.url, TORPOR_HOME: world.folder });
  const [vm, path] = ['box', '/data/notes'];
  await use('create_vm', { vm });
  await use('write_file', { vm, path, content: '/wD+', encoding: 'base64' });
  const { name } = await use('snapshot', { vm });
  await use('exec', { vm, command: ['rm', path] });
  await use('rollback', { vm, snapshot: name });
  assert.deepEqual(await use('read_file', { vm, path }), { content: '/wD+', encoding: 'base64', next: null });
  await use('fork', { vm, names: ['trial'] });
  await use('write_file', { vm: 'trial', path, content: 'better' });
  await use('promote', { vm: 'trial' });
  assert.equal((await use('read_file', { vm, path })).content, 'better');

  const leaving = new AbortController();
  const options = { signal: leaving.signal, onprogress: () => leaving.abort() };
  await assert.rejects(use('exec', { vm, command: 'echo $$ > /tmp/pid; exec sleep 600' }, options));
  await until(
    'it is killed',
    async () => (await use('exec', { vm, command: 'kill -0 $(cat /tmp/pid)' })).exitCode !== 0,
  );
});
