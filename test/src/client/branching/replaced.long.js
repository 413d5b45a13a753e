// What needs a real guest: commands, files, memory and upgrades. The rest is in promote.test.js.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { listRoots } from '#dist/hosts/snapshots/collection/roots.js';
import { torporIn } from '../../../support/cli.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null });

test('reading and diff are no conflict, a written file is, and the parent grows to hold a process', async () => {
  await world.client.create('main', { memoryMib: 64 });
  const [main, big, late] = ['main', 'big', 'late'].map((name) => world.client.vm(name));
  await main.files.write('/data/note', 'base');
  await main.fork({ names: ['big'], memoryMib: 256 });
  const hold = 'import time; held = b"x" * (120 << 20); open("/data/held", "w"); time.sleep(600)';
  await big.commands.run(['python3', '-c', hold], { background: 'holder' });
  await world.sh('big', 'until [ -e /data/held ]; do sleep 0.1; done');

  await Promise.all([main.files.read('/data/note'), main.files.list('/data'), main.commands.list()]);
  await main.files.download('/data', join(world.folder, 'copy'));
  assert.equal((await big.merge('/data', { dryRun: true })).length, 1);
  assert.equal((await big.promote()).memoryMib, 256);
  assert.equal((await main.commands.list())[0].exit, null);

  await main.fork({ names: ['late'] });
  await main.files.write('/data/note', 'newer');
  await assert.rejects(late.promote(), { code: 'conflict' });
  const { stderr } = await torporIn(world.folder, ['vm', 'promote', 'late', '--force', '--url', world.url]);
  assert.equal(await main.files.read('/data/note'), 'base');
  const [, snapshot] = /torpor vm restore main --snapshot (\S+)/.exec(stderr);
  await world.client.restore('main', { snapshot });
  assert.equal(await main.files.read('/data/note'), 'newer');
});

test('the state from before an upgrade comes back with its template, command and options', async () => {
  const [{ digest, options }] = (await world.bus.templates.get('default')).value.versions;
  for (const release of ['1', '2']) {
    const command = ['torpor-each', 'echo', `release ${release}`];
    const own = { command, env: { RELEASE: release }, timeout: `${release}h`, ttl: `${release}d` };
    await world.bus.templates.addVersion('bot', {
      digest,
      recipe: release.repeat(64),
      options: { ...options, ...own },
      agent: release,
    });
  }
  const say = async () => (await world.client.send('bot', '')).text().trim();
  await world.client.create('bot', { template: 'bot@1' });
  await world.sh('bot', 'echo first > /etc/mine').then(() => world.sleep('bot'));
  await world.sh('bot', 'echo second > /etc/mine').then(() => world.sleep('bot'));
  const { earlier } = await world.client.update('bot', { template: 'bot@2' });
  assert.equal(await say(), 'release 2');
  const { replaced } = (await world.events('bot', 'vm.restored')).at(-1).data;
  const upgraded = await world.client.update('bot', { ttl: 'never', keepSnapshots: 10 });
  assert.deepEqual([upgraded.kept[0].name, upgraded.kept[0].reason], [replaced, 'upgrade']);
  assert.deepEqual(upgraded.earlier, earlier);
  for await (const { name, required, optional } of listRoots(world.bus))
    if (name === 'bot') assert.ok([...required, ...optional].includes(upgraded.kept[0].digest));

  const back = await world.client.restore('bot', { snapshot: replaced });
  assert.deepEqual([back.template.version, back.timeout, back.ttl], [1, '1h', 'never']);
  assert.deepEqual(
    [await say(), await world.sh('bot', 'cat /etc/mine; echo $RELEASE')],
    ['release 1', 'second\n1'],
  );
  assert.equal((await world.client.restore('bot', { snapshot: back.replaced })).template.version, 2);
  await world.client.restore('bot', { snapshot: earlier[0].name });
  assert.deepEqual([await say(), await world.sh('bot', 'cat /etc/mine')], ['release 1', 'first']);
});

test('a machine that hangs is rolled back once its capture has timed out', async () => {
  await world.client.create('hung', { checkpoint: 'never' });
  await world.client.snapshot('hung', { name: 'sound' });
  process.kill((await world.machines())[0].pid, 'SIGSTOP');
  const { replacedError } = await world.client.restore('hung', { snapshot: 'sound' });
  assert.match(replacedError.message, /did not answer/);
  await world.sh('hung', 'true');
});
