// These tests are one story: the first builds the templates that the others use.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { useWorld } from '../../../support/world.js';
import { makeBareImage, writeFiles } from './images.js';

const world = useWorld({ agent: false });

const BUSYBOX = '/run/system/torpor/bin/busybox';

async function sh(vm, script) {
  const { exitCode, stdout, stderr } = await world.client.exec(vm, [BUSYBOX, 'sh', '-ec', script]);
  assert.equal(exitCode, 0, stderr);
  return stdout.trim();
}

async function build(release, cwd, setup) {
  const template = {
    ...{ name: 'bot', base: { archive: 'base.tar' }, cwd, setup, maxMemoryMib: 128, diskMib: 128 },
    ...{ command: ['torpor-each', BUSYBOX, 'echo', release], env: { RELEASE: release } },
  };
  const folder = await writeFiles(join(world.folder, release), { 'torpor.yaml': JSON.stringify(template) });
  await makeBareImage(folder);
  await world.client.buildTemplate(folder);
}

async function upgrade(vm, template) {
  await world.sleep(vm);
  await world.client.update(vm, { template });
  const upgraded = await world.client.restore(vm, { wait: '10m' });
  assert.equal(upgraded.upgradeError, null);
  return upgraded;
}

test('files that the VM made or changed in its home and working folder come along', async () => {
  await build(
    'one',
    '/app',
    'mkdir -p old/deep gone; for f in old/deep/file gone/file edited both deleted /root/.old; do echo one > $f; done',
  );
  await build(
    'two',
    '/srv',
    'mkdir /app; cd /app; echo two | tee both deleted > clash; ln -s /etc /root/way',
  );
  await world.client.create('saver', { template: 'bot@1' });
  await sh(
    'saver',
    `echo mine | tee edited both old/deep/new /root/note /data/kept /tmp/lost; rm deleted gone/file
    chmod 711 old; mkdir clash /root/way; echo mine | tee clash/file /root/way/file
    cd /root; mkdir -p tree/empty; cd tree; echo mine > file; ln file ../hard; ln -s nowhere dangling; mkfifo pipe
    chown -h 7:8 file dangling empty; chmod 4750 file; chmod 500 empty; touch -d @1000000000 file; cd ..
    for name in 'caf\\350' 'caf\\351' 'new\\nline' '\\055dash' ' * ' 'back\\\\slash\\201' ${'long'.repeat(60)}; do
      name=$(printf "$name"); echo "$name" > "./$name"
    done`,
  );
  const describe = `cd /root; find . ! -path './way*' ! -name .old -print0 | sort -z | xargs -0 stat -c '%N %A %u:%g' | od -c
    cat caf* | od -c; stat -c '%h %Y' hard`;
  const before = await sh('saver', describe);

  assert.equal((await upgrade('saver', 'bot@2')).cwd, '/srv');
  assert.equal(await sh('saver', describe), before);
  assert.deepEqual((await sh('saver', 'cd /app; grep -r . . | sort; stat -c %a old')).split('\n'), [
    ...['./both:two', './clash:two', './deleted:two', './edited:mine', './old/deep/new:mine'],
    '711',
  ]);
  const absent = ['/app/gone', '/root/.old', '/etc/file', '/tmp/lost'];
  assert.equal(
    await sh('saver', `${absent.map((path) => `test ! -e ${path}`).join('; ')}; cat /data/kept`),
    'mine',
  );

  // /app is no longer its working folder, and its files there still count.
  await sh('saver', 'echo later > /srv/later; rm /app/edited');
  await upgrade('saver', 'bot@1');
  assert.equal(await sh('saver', 'cat old/deep/new /srv/later edited; test ! -e clash'), 'mine\nlater\none');
});

test('a fork follows the new template in what it only inherited, and a working folder can be /', async () => {
  const { client } = world;
  const command = ['torpor-each', BUSYBOX, 'echo', 'parent'];
  const env = { RELEASE: 'parent', NOTE: 'parent' };
  await client.create('parent', { template: 'bot@1', command, env, labels: { team: 'a' }, network: 'none' });
  await sh('parent', 'echo parent > /root/note');
  await client.snapshot('parent', { name: 'base' });
  await client.create('fork', { snapshot: 'base', cwd: '/' });
  await sh('fork', 'mkdir out; echo fork | tee top out/file /run/volatile');

  const { labels, network, kept } = await upgrade('fork', 'bot@2');
  assert.deepEqual([labels, network], [{ team: 'a' }, 'none']);
  assert.equal((await client.send('fork', 'who')).text(), 'two\n');
  assert.equal(
    await sh(
      'fork',
      'test ! -e /run/volatile; test ! -e /app/old; echo $RELEASE $NOTE $(cat top out/file root/note)',
    ),
    'two parent fork fork parent',
  );

  await client.restore('fork', { snapshot: kept[0].name });
  assert.equal((await client.send('fork', 'who')).text(), 'parent\n');
});

test('a VM outlives its old template, and is told if the next one is deleted before its wake', async () => {
  const { client } = world;
  await client.create('late', { template: 'bot@1' });
  await sh(
    'late',
    'echo mine > note; mkdir /opt/work; ln -s /opt/work /root/work; echo linked > /opt/work/note',
  );
  await client.update('late', { cwd: '/root/work' });
  await client.deleteTemplate('bot@1');
  await client.create('later', { template: 'default' });
  await world.sleep('later');
  await client.update('later', { template: 'bot@2' });
  // An attempt is what wakes it, and its rollback does not undo the upgrade.
  await world.sleep('late');
  await client.update('late', { template: 'bot@2' });
  const step = () => sh('late', 'echo dropped > note; false');
  await assert.rejects(client.vm('late').attempt(step), { code: 'ERR_ASSERTION' });
  assert.equal(await sh('late', 'test ! -e /app/old; cat /app/note note'), 'mine\nlinked');

  await client.deleteTemplate('bot@2');
  const { template, upgradeError } = await client.restore('later');
  assert.equal(template.name, 'default');
  assert.match(upgradeError.message, /The template bot@2 was deleted before later could be upgraded to it/);
});
