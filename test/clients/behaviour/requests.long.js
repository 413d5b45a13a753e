// Commands, messages and status, with each client.
import assert from 'node:assert/strict';
import { createHash, randomBytes, randomUUID } from 'node:crypto';
import { mkdir, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { folderFor } from '../../support/folders.js';
import { until } from '../../support/until.js';
import { all, testClients } from '../support/clients.js';
import { plain, useAgentWorld } from '../support/world.js';

const world = useAgentWorld();
const digestOf = (data) => createHash('sha256').update(data).digest('hex');
const unique = (name) => `${name}-${randomUUID().slice(0, 8)}`;
const TRACE = `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`;

testClients(world, 'messages are answered, streamed, repeated, signalled and cancelled', async (client) => {
  const vm = unique('a');
  const headers = { 'X-Name': 'Zoe', 'Nats-Msg-Id': 'ignored' };
  const first = await client.send(
    vm,
    { a: 1 },
    { snapshot: 'agent', headers, id: 'not a name', traceparent: TRACE },
  );
  const said = await first.json();
  assert.deepEqual(
    [said.digest, said.headers['x-name'], said.headers['content-type']],
    [digestOf('{"a":1}'), 'Zoe', 'application/json'],
  );
  assert.deepEqual(
    [first.id, first.attempt, first.traceparent],
    [`h-${digestOf('not a name').slice(0, 40)}`, 1, TRACE],
  );
  assert.deepEqual(first.generation, (await client.get(vm)).generation);
  assert.deepEqual(await (await client.send(vm, 'other', { id: 'not a name' })).json(), said);

  const chunks = [];
  await client.send(vm, 'stream a b é', {
    onChunk: async (chunk) => chunks.push([chunk.index, await chunk.text()]),
  });
  assert.deepEqual(chunks, [
    [0, 'a'],
    [1, 'b'],
    [2, 'é'],
  ]);
  const large = randomBytes(1_200_000);
  assert.equal((await (await client.reply(vm, await client.post(vm, large))).json()).digest, digestOf(large));

  assert.equal((await client.signal(vm, 'early', [1])).wasWaiting, false);
  assert.deepEqual(await (await client.send(vm, 'wait early')).json(), { signal: [1] });
  await assert.rejects(client.send(vm, 'wait go', { id: 'slow', wait: '200ms' }), {
    code: 'timeout',
    retryable: true,
    message: /repeat it with the id slow/,
  });
  await client.postSignal(vm, 'go', { ok: true });
  assert.deepEqual(await (await client.reply(vm, 'slow')).json(), { signal: { ok: true } });
  const doomed = await client.post(vm, 'wait never');
  assert.equal(await client.cancel(vm, { message: doomed }), doomed);
  await assert.rejects(client.reply(vm, doomed), { code: 'cancelled', retryable: false });
});

testClients(world, 'a VM is changed, snapshotted, rolled back, and runs stored commands', async (client) => {
  const [vm, name] = [unique('b'), unique('s')];
  await client.create(vm, { snapshot: 'agent', env: { PORT: 8080, DEBUG: true }, labels: { teamName: 'x' } });
  const updated = await client.update(vm, { keepalive: '1h30m', maxAttempts: '2' });
  assert.deepEqual([updated.keepalive, updated.maxAttempts, updated.labels], ['90m', 2, { teamName: 'x' }]);
  assert.equal((await client.snapshot(vm, { name })).vm, vm);
  const run = await client.exec(vm, 'cat >/root/x; echo $PORT $DEBUG; exit 3', { stdin: 'in' });
  assert.deepEqual([run.exitCode, run.stdout, run.signal], [3, '8080 true\n', null]);
  const restored = await client.restore(vm, { snapshot: name });
  assert.deepEqual([restored.name, restored.replaced], [vm, restored.kept[0].name]);
  assert.equal((await client.exec(vm, ['test', '-e', '/root/x'])).exitCode, 1);
  await assert.rejects(client.restore(vm, { at: new Date(0) }), { code: 'not_found' });
  assert.equal((await client.deleteSnapshot(name)).name, name);
  assert.equal((await client.call('vm.lock', { vm, holder: 'me', action: 'take' })).ahead, 0);

  const [stdout, stderr, input] = [new PassThrough(), new PassThrough(), randomBytes(300_000)];
  const outputs = Promise.all([buffer(stdout), buffer(stderr)]);
  const live = await client.execLive(vm, 'cat; echo done >&2', { stdin: [input], stdout, stderr });
  for (const stream of [stdout, stderr]) stream.end();
  assert.deepEqual([live.exitCode, ...(await outputs)], [0, input, Buffer.from('done\n')]);
  const sinks = { stdout: new PassThrough(), stderr: new PassThrough() };
  const onControl = (control) => void control.signal('SIGTERM');
  assert.equal((await client.execLive(vm, ['sleep', '600'], { ...sinks, onControl })).signal, 'SIGTERM');
  await assert.rejects(client.execLive(vm, ['sleep', '600'], { ...sinks, wait: '300ms' }), {
    code: 'timeout',
    message: /was told to stop/,
  });
  await client.judge(vm, { verdict: 'won', score: 0.5 });
  assert.equal((await all(client.events({ vm, type: 'branch.judged' })))[0].data.score, 0.5);
  assert.equal((await client.delete(vm)).state, 'deleted');
});

testClients(
  world,
  'dead letters and effects are mended, and status reads the same with no host',
  async (client, { t }) => {
    const vm = unique('c');
    await client.create(vm, { snapshot: 'agent', maxAttempts: 1, env: { SECRET: 'x' }, deleteAfter: '1h' });
    await client.send(vm, 'act');
    await assert.rejects(client.send(vm, 'doubt'), { code: 'agent_failed' });
    const body = `fail ${'x'.repeat(1_100_000)}`;
    await assert.rejects(client.send(vm, body), { code: 'agent_failed', message: /told to fail/ });
    const [doubted, failed] = await client.listLetters(vm);
    assert.equal(Buffer.from((await client.readLetter(vm, failed.letter)).data).toString(), body);
    const { key } = (await client.listEffects(vm)).find(({ state }) => state === 'unknown');
    const settled = await client.settleEffect(vm, key, { done: true, result: { sent: 1 } });
    assert.deepEqual([settled.state, settled.result], ['done', { sent: 1 }]);
    await world.sh(vm, 'touch /root/mended');
    assert.equal((await client.reply(vm, await client.resendLetter(vm, failed.letter))).attempt, 1);
    const { children } = await (await client.vm(vm)).fork();
    await Promise.all([vm, children[0].name].map((name) => world.sleep(name)));

    const read = async (reader) =>
      plain({
        vm: await reader.get(vm),
        vms: await reader.list(),
        page: await reader.listPage({ limit: 2 }),
        snapshots: await reader.listSnapshots(),
        templates: await reader.listTemplates(),
        forks: await reader.listForks(vm, { scope: 'family' }),
        effects: await reader.listEffects(vm),
        timers: await reader.listTimers(vm),
        letters: await reader.listLetters(vm),
        logs: await all(reader.logs(vm)),
        events: await all(reader.events({ vm })),
      });
    const expected = await read(world.client);
    for (const list of Object.values(expected).filter(Array.isArray)) assert.ok(list.length > 0);
    assert.deepEqual(await read(client), expected);
    assert.equal((await client.drainHost(world.host.id)).state, 'drained');
    assert.equal((await client.resumeHost(world.host.id)).state, 'serving');
    await assert.rejects(client.drainHost('nobody'), { code: 'not_found' });
    await world.host.stop();
    try {
      assert.deepEqual(await read(client), await read(world.client));
      assert.deepEqual(await client.listHosts(), await world.client.listHosts());
      await assert.rejects(client.get('nobody'), { code: 'not_found' });
      const file = join(await folderFor(t), 'torpor.yaml');
      await writeFile(file, 'name: x');
      await assert.rejects(client.buildTemplate(file), { code: 'no_host' });
    } finally {
      await world.host.start();
    }
    await client.deleteLetter(vm, doubted.letter);
    assert.deepEqual(await client.listLetters(vm), []);
    await assert.rejects(client.readLetter(vm, doubted.letter), { code: 'not_found' });

    const heard = [];
    const handler = async (said) => heard.push([said.vm, await said.text()]);
    const subscription = await client.subscribe(vm, handler, { source: 'outbox', vm });
    await until('the outbox is heard', () => heard.length > 0);
    await subscription.close();
    assert.deepEqual(heard, [[vm, 'told you']]);
  },
);

testClients(world, 'a template is built from a file as people save it', async (client, { t }) => {
  const [folder, name] = [await folderFor(t), unique('t')];
  const save = (...lines) => writeFile(join(folder, 'torpor.yaml'), `\uFEFF${lines.join('\r\n')}`);
  await mkdir(join(folder, 'app'));
  await writeFile(join(folder, 'app/run'), 'echo $VERSION', { mode: 0o755 });
  await symlink('run', join(folder, 'app/link'));
  await save(`name: ${name}`, 'memoryMib: lots');
  await assert.rejects(client.buildTemplate(folder), {
    code: 'invalid_request',
    message: /torpor.yaml, line 2.*memoryMib/,
  });
  await save(`name: ${name}`, 'name: twice');
  await assert.rejects(client.buildTemplate(folder), {
    code: 'invalid_request',
    message: /line 2, column 1 \(duplicate key/,
  });
  await save(
    `name: ${name}`,
    'files: { app: /opt/app }',
    'env: { VERSION: 1.10 }',
    'setup: |',
    '  echo building',
  );
  const news = [];
  const built = await client.buildTemplate(folder, { onProgress: ({ text }) => news.push(text) });
  assert.deepEqual([built.name, built.version, news.join('').includes('building\n')], [name, 1, true]);
  await client.create(name, { template: name });
  assert.equal(await world.sh(name, 'readlink /opt/app/link; /opt/app/run'), 'run\n1.10');
  assert.deepEqual(await client.deleteTemplate(name), [1]);
});
