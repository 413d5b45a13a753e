import assert from 'node:assert/strict';
import { once } from 'node:events';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { CONTRACT } from '../../../support/contract.js';
import { provideDebianProgram } from '../../../support/debian-program.js';
import { folderFor } from '../../../support/folders.js';
import { useWorld } from '../../../support/world.js';
import { botFiles, makeBareImage, writeFiles } from './images.js';

const world = useWorld({ agent: false });

const build = async (folder, files, options) =>
  world.client.buildTemplate(await writeFiles(folder, files), options);
const greet = async (vm, { name, version }) =>
  (await world.client.send(vm, 'hi\n', { template: `${name}@${version}` })).text();

async function startRegistry(t, folder) {
  const program = await provideDebianProgram('trixie', '/usr/bin/docker-registry');
  await writeFiles(folder, {
    'registry.yaml': JSON.stringify({
      version: '0.1',
      storage: { filesystem: { rootdirectory: join(folder, 'registry') } },
      http: { addr: '127.0.0.1:0' },
    }),
  });
  const registry = execa(program, ['serve', join(folder, 'registry.yaml')], { reject: false });
  t.after(() => registry.kill());
  for (let said = ''; ;) {
    said += String(await once(registry.stderr, 'data'));
    const [, address] = /listening on (127\.0\.0\.1:\d+)/.exec(said) ?? [];
    if (address) return address;
  }
}

test('a base comes from a registry, and one that is not there is named', async (t) => {
  const folder = await folderFor(t);
  await makeBareImage(folder);
  const address = await startRegistry(t, folder);
  await execa(
    'skopeo',
    ['copy', '--dest-tls-verify=false', 'oci:layout:base', `docker://${address}/bare:1`],
    { cwd: folder },
  );
  const from = (tag) => botFiles('pulled', { base: `{ image: "${address}/bare:${tag}", insecure: true }` });
  assert.equal(await greet('pulled', await build(folder, from(1))), 'pulled hi\n');
  await assert.rejects(build(folder, from(2)), {
    code: 'build_failed',
    message: /bare:2.*manifest unknown/s,
  });
});

test("a base comes from Docker's archive, and a crash or a stop before the end changes nothing", async (t) => {
  const folder = await folderFor(t);
  await makeBareImage(folder, 'docker-archive');
  const before = await world.client.listTemplates();
  const stop = new AbortController();
  const onProgress = ({ text }) => text === 'Booting' && stop.abort();
  await assert.rejects(build(folder, botFiles('stopped'), { signal: stop.signal, onProgress }), {
    name: 'AbortError',
  });

  const { died } = await world.host.killAt('build:stored', 'bot');
  const failed = assert.rejects(build(folder, botFiles('crashed')), { code: 'no_host' });
  await died;
  await world.host.start();
  await failed;
  assert.deepEqual(await world.client.listTemplates(), before);
  assert.equal(await greet('saved', await build(folder, botFiles('saved'))), 'saved hi\n');
});

test('a base is Debian with more packages, and its agent is captured warm, on two CPUs', async (t) => {
  const file = {
    name: 'tools',
    base: { debian: ['jq'] },
    vcpus: 2,
    command: ['torpor-each', 'sh', '-c', 'jq -Rj "ascii_upcase"; nproc'],
  };
  assert.equal(
    await greet('tools', await build(await folderFor(t), { 'torpor.yaml': JSON.stringify(file) })),
    'HI2\n',
  );

  await t.test(
    'its kernel survives patching code that the other CPU is running, also after a sleep',
    async () => {
      // Each switch of sched_schedstats makes CPU 0 rewrite the scheduler's code, while the pipe keeps CPU 1 in it.
      const patch = `taskset 2 sh -c 'yes | dd bs=1 of=/dev/null' >/dev/null 2>&1 &
      taskset -p 1 $$ >/dev/null
      for i in $(seq 50); do for value in 1 0; do echo $value > /proc/sys/kernel/sched_schedstats; done; done
      pkill -x dd; echo patched`;
      assert.equal(await world.sh('tools', patch), 'patched');
      await world.sleep('tools');
      assert.equal(await world.sh('tools', patch), 'patched');
    },
  );
});

test('an agent that does not stay up fails the build with its output', async (t) => {
  const file = { name: 'typo', command: ['python3', '-c', 'import absent'] };
  await assert.rejects(build(await folderFor(t), { 'torpor.yaml': JSON.stringify(file) }), {
    code: 'build_failed',
    message: /does not stay up.*No module named 'absent'/s,
  });
});

test('an upgrade keeps the inbox, the timers and the effects', async (t) => {
  const file = { name: 'next', command: CONTRACT.python };
  await build(await folderFor(t), { 'torpor.yaml': JSON.stringify(file) });
  await world.client.create('mover', { command: CONTRACT.python });
  await world.ask('mover', { order: 'setTimer', key: 'later', when: { in: '1d' } });
  await world.sh(
    'mover',
    'curl -sf --unix-socket /run/torpor/api.sock -X PUT -d 7 http://torpor/effects/charge',
  );
  const timers = await world.client.listTimers('mover');
  await world.sleep('mover');
  await world.client.update('mover', { template: 'next' });
  await world.post('vm.inbox.mover', { order: 'state' }, 'queued');
  const { result, seen, notices } = await world.ask(
    'mover',
    { order: 'pay', address: 'unused', lifelong: true },
    { id: 'paid' },
  );
  assert.deepEqual([result, seen, notices.map(({ reason }) => reason)], [7, ['queued', 'paid'], ['upgrade']]);
  assert.deepEqual(await world.client.listTimers('mover'), timers);
});
