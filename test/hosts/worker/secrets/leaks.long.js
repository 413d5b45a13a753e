// Where a secret must not end up: in a fork that left it out, in a VM that was not given it, or on the bus.
import assert from 'node:assert/strict';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { LIMITS } from '#dist/schemas/limits.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: false });

const VALUE = 's3cr3t-of-the-parent';
const FILE = '/run/torpor/secrets/key';
const write = (name, content) => writeFile(join(world.host.dataDir, name), content);

async function configure(value) {
  await write('secrets.yaml', JSON.stringify({ key: { file: 'key.txt', templates: ['*'] } }));
  await write('key.txt', value);
}

async function filesWith(text, paths) {
  const options = { reject: false, env: { LC_ALL: 'C' } };
  const { stdout, stderr, exitCode } = await execa('grep', ['-rlF', text, ...paths], options);
  assert.ok(exitCode < 2, stderr);
  return stdout.split('\n').filter(Boolean);
}

/** The memory, devices and disk of a sleeping VM, with those of the snapshots that it stands on. */
async function snapshotFiles(vm) {
  const files = [];
  for (let digest = (await world.sleep(vm)).snapshots.local; digest;) {
    const folder = join(world.host.dataDir, 'cache', digest);
    const names = await readdir(folder);
    assert.ok(['memory', 'disk'].every((part) => names.some((name) => name.startsWith(part))));
    files.push(...names.map((name) => join(folder, name)));
    digest = JSON.parse(await readFile(join(folder, 'manifest.json'), 'utf8')).base;
  }
  return files;
}

test('a fork that leaves a secret out is refused, and with filesOnly it has no copy', async () => {
  const { client } = world;
  await configure(VALUE);
  const parent = await client.create('parent', { secrets: ['key'] });
  await world.sh('parent', 'echo work > /root/note');
  await client.exec('parent', ['sh', '-c', `cat ${FILE}; sleep 1000`], { background: 'printer' });
  assert.notDeepEqual(await filesWith(VALUE, await snapshotFiles('parent')), []);
  await client.snapshot('parent', { name: 'holds' });

  await assert.rejects(client.create('clean', { snapshot: 'holds', secrets: [] }), {
    code: 'invalid_request',
    message: /may hold the secret key.*Add "filesOnly"/,
  });
  const clean = await client.create('clean', {
    snapshot: 'holds',
    secrets: [],
    filesOnly: true,
    wait: '10m',
  });
  assert.deepEqual([clean.heldSecrets, clean.parent.vm], [[], 'parent']);
  assert.equal(await world.sh('clean', `test ! -e ${FILE}; cat /root/note; echo more >> /root/note`), 'work');
  assert.deepEqual(await filesWith(VALUE, await snapshotFiles('clean')), []);

  const quick = await client.create('quick', { snapshot: 'holds', filesOnly: true });
  assert.deepEqual([quick.template, quick.heldSecrets], [parent.template, ['key']]);
  const updated = await client.update('quick', { secrets: [] });
  assert.deepEqual([updated.secrets, updated.heldSecrets], [[], ['key']]);

  await assert.rejects(client.restore('clean', { snapshot: 'holds' }), {
    code: 'forbidden',
    message: /the secret key, which this VM was not given/,
  });
  assert.deepEqual((await client.vm('clean').promote({ force: true })).heldSecrets, ['key']);
  assert.equal(await world.sh('parent', `cat /root/note ${FILE}`), 'work\nmore\n[secret]');
});

test("an exec's stored output has no secret, in any encoding and wherever it is cut", async () => {
  const { client } = world;
  await configure('s3cr3t-één');
  await client.create('loud', { secrets: ['key'] });
  const run = (script, options) => client.exec('loud', ['sh', '-c', script], options);

  const text = await run(`cat ${FILE}; cat ${FILE} >&2`);
  assert.deepEqual([text.stdout, text.stderr], ['[secret]', '[secret]']);
  const bytes = await run(`printf '\\377'; cat ${FILE}; printf '\\376'`, { encoding: 'base64' });
  assert.equal(Buffer.from(bytes.stdout, 'base64').toString('latin1'), '\xff[secret]\xfe');
  const padding = LIMITS.execOutputBytes - 8;
  const cut = await run(`head -c ${padding} /dev/zero | tr '\\0' x; cat ${FILE}`);
  assert.deepEqual([cut.truncated, cut.stdout.length], [true, padding]);
  assert.deepEqual(await filesWith('s3cr3t', [join(world.folder, 'bus')]), []);
});

test('an earlier value stays redacted after a sleep, a restart of the worker and a fork', async () => {
  const { client } = world;
  await configure('s3cr3t-first');
  await client.create('keeper', { secrets: ['key'] });
  const server = ['sh', '-c', 'sleep 1000', 's3cr3t-first'];
  const started = await client.exec('keeper', server, { background: 'server' });
  assert.equal(started.processes[0].command, 'sh -c sleep 1000 [secret]');
  await world.sh('keeper', `cat ${FILE} > /root/seen`);
  await world.sleep('keeper');

  await configure('s3cr3t-second');
  const script = `cat ${FILE} | tee -a /root/seen; touch /tmp/gate.begun; until [ -e /tmp/go ]; do sleep 0.1; done`;
  await world.post('vm.exec', { vm: 'keeper', command: ['sh', '-c', script] }, 'caught');
  await world.begun('keeper', 'gate');
  await world.host.stop('SIGKILL');
  await configure('s3cr3t-third');
  await world.host.start();
  assert.equal(await world.sh('keeper', 'touch /tmp/go; cat /root/seen'), '[secret][secret]');
  assert.equal((await world.outcome('result.keeper.caught')).stdout, '[secret]');

  await client.update('keeper', { secrets: [] });
  await client.snapshot('keeper', { name: 'kept' });
  assert.deepEqual((await client.create('heir', { snapshot: 'kept' })).heldSecrets, ['key']);
  assert.equal(
    await world.sh('heir', '! grep -rsq "s3cr3[t]" /run/torpor && cat /root/seen'),
    '[secret][secret]',
  );
  await world.post('vm.process', { vm: 'heir', action: 'list' }, 'listed');
  assert.equal((await world.outcome('result.heir.listed')).processes[0].command, 'sh -c sleep 1000 [secret]');
});
