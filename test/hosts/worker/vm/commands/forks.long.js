import assert from 'node:assert/strict';
import { test } from 'node:test';
import { range } from '../../../../support/until.js';
import { AGENT, useWorld } from '../../../../support/world.js';

const world = useWorld();

test('clones have their own tokens, random numbers and disks, and the right time', async () => {
  const names = range(4).map((index) => `clone-${index}`);
  await world.fork('parent');
  const shared = await world.sh(
    'parent',
    'echo parent > /root/mine; head -c 500000 /dev/urandom | tee /root/shared | md5sum; sync',
  );
  // A clock that is hours off in the snapshot shows that each restore sets it.
  await world.sh('parent', 'date -s "+5 hours"');
  const { digest } = await world.client.snapshot('parent', { name: 'family' });

  const answers = [];
  for (const name of names) {
    const sentMs = Date.now();
    const reply = await world.client.send(name, 'count', { snapshot: 'family' });
    const answer = reply.json();
    assert.ok(
      answer.timeMs >= sentMs && answer.timeMs <= Date.now(),
      `${answer.timeMs} is between ${sentMs} and now`,
    );
    assert.equal(answer.token, reply.generation.token);
    assert.equal(answer.count, 1);
    answers.push(answer);
  }
  assert.equal(new Set(answers.map(({ token }) => token)).size, names.length);
  assert.equal(new Set(answers.map(({ random }) => random)).size, names.length);

  await Promise.all(names.map((name) => world.sh(name, `echo ${name} > /root/mine; sync`)));
  await world.sleep(names[0]);
  await world.client.create('late', { snapshot: 'family' });
  // Straight from the disk, past the guest's cache.
  const readBack = (name) =>
    world.sh(name, 'dd if=/root/mine iflag=direct bs=64k; dd if=/root/shared iflag=direct bs=64k | md5sum');
  for (const name of [...names, 'parent']) assert.equal(await readBack(name), `${name}\n${shared}`);
  assert.equal(await readBack('late'), `parent\n${shared}`, 'the snapshot is unchanged');
  assert.deepEqual((await world.client.get('late')).parent, {
    vm: 'parent',
    uid: (await world.client.get('parent')).uid,
    snapshot: 'family',
    digest,
  });
});

test('a process that was running sees the new token and fresh entropy at its very first step', async () => {
  // It spins without pause, and notes the first bytes that it draws after each jump of the clock.
  const spinner = `
import os, time
last = time.time()
open("/tmp/ready", "w").close()
while True:
    now = time.time()
    if now < last - 3600:
        open("/tmp/n", "w").write(open("/run/torpor/generation").read() + " " + os.urandom(8).hex())
        os.rename("/tmp/n", "/tmp/first")
        break
    last = now`;
  await world.fork('source');
  await world.client.exec('source', [
    'sh',
    '-c',
    'date -s "+5 hours"; python3 -c "$0" & until [ -e /tmp/ready ]; do sleep 0.1; done',
    spinner,
  ]);
  await world.client.snapshot('source', { name: 'spinning' });
  await world.client.delete('source');

  const drawn = new Set();
  for (const name of ['twin-a', 'twin-b']) {
    const { generation } = await world.client.create(name, { snapshot: 'spinning' });
    const [token, random] = (
      await world.sh(name, 'until [ -e /tmp/first ]; do sleep 0.1; done; cat /tmp/first')
    ).split(' ');
    assert.equal(token, generation.token);
    drawn.add(random);
  }
  assert.equal(drawn.size, 2);
});

test('a rollback returns memory and disk to the snapshot, and replays nothing', async () => {
  await world.fork('undo');
  await world.ask('undo', 'append kept', { id: 'm1' });
  await world.client.snapshot('undo', { name: 'before' });
  await world.ask('undo', 'append dropped', { id: 'm2' });
  const interrupted = assert.rejects(world.client.exec('undo', ['sleep', '600']), { code: 'interrupted' });
  await world.sh('undo', 'sync');
  await world.client.restore('undo', { snapshot: 'before' });

  await interrupted;
  const answer = await world.ask('undo', 'notes', { id: 'm3' });
  assert.deepEqual([answer.seen, answer.notes], [['m1', 'm3'], ['kept']]);
  const { data } = (await world.events('undo', 'vm.restored')).at(-1);
  assert.deepEqual([data.reason, data.snapshot], ['rollback', 'before']);
  await world.assertNoOrphans();
});

test('a fork cancels the message and the exec that the snapshot caught, and the parent finishes both', async () => {
  await world.fork('caught');
  const answered = world.ask('caught', 'await gate', { id: 'parents' });
  const executed = world.client.exec('caught', [
    'sh',
    '-c',
    'until [ -e /tmp/gate.go ]; do sleep 0.1; done; touch /tmp/exec-ended',
  ]);
  await world.begun('caught', 'gate');
  await world.client.snapshot('caught', { name: 'mid-turn' });
  await world.client.create('sibling', { snapshot: 'mid-turn' });

  await world.sh('sibling', 'touch /tmp/gate.go');
  assert.deepEqual((await world.ask('sibling', 'count', { id: 'own' })).seen, ['parents', 'own']);
  assert.equal(await world.sh('sibling', 'pgrep -fc "[g]ate.go" || true; ls /tmp'), '0\ngate.begun\ngate.go');
  const replies = await world.bus.jsm.streams.info('TORPOR_REPLIES', {
    subjects_filter: 'vm.reply.sibling.*',
  });
  assert.deepEqual(Object.keys(replies.state.subjects), ['vm.reply.sibling.own']);

  await world.sh('caught', 'touch /tmp/gate.go');
  assert.deepEqual((await answered).seen, ['parents']);
  assert.equal((await executed).exitCode, 0);
});

test('a sleeping VM is snapshotted without a wake, and forks outlive the name and the parent', async () => {
  await world.fork('sleeper');
  await world.ask('sleeper');
  await world.client.evict('sleeper');
  const { name } = await world.client.snapshot('sleeper');
  assert.match(name, /^sleeper-[0-9a-f]{12}$/);
  assert.deepEqual(await world.history('sleeper'), [
    'vm.created',
    'vm.restored fork',
    'vm.evicted command',
    'snapshot.taken',
  ]);
  await assert.rejects(world.client.snapshot('sleeper', { name }), { code: 'conflict' });

  await world.post('vm.create', { vm: 'heir', snapshot: name }, 'create');
  await world.client.deleteSnapshot(name);
  await world.client.delete('sleeper');
  assert.equal(
    (await world.outcome('result.heir.create')).ok,
    true,
    'a create that was sent first still finds it',
  );
  await world.sleep('heir');
  assert.equal((await world.ask('heir')).count, 2);

  assert.ok(!(await world.client.listSnapshots()).some((snapshot) => snapshot.name === name));
  await assert.rejects(world.client.create('too-late', { snapshot: name }), { code: 'not_found' });
  await assert.rejects(world.client.deleteSnapshot(name), { code: 'not_found' });
  assert.equal((await world.events(name, 'snapshot.deleted')).length, 1);
});

test('a fork with a command starts that agent instead, and the value of env reaches only the guest', async () => {
  await world.fork('old');
  const fresh = await world.fork('fresh', { command: AGENT, env: { SECRET: 'hunter2' } });
  const [inherited, own] = [await world.ask('old'), await world.ask('fresh')];
  assert.notEqual(own.pid, inherited.pid);
  assert.equal(own.secret, 'hunter2');
  assert.deepEqual(fresh.envNames, ['SECRET']);
  assert.doesNotMatch(JSON.stringify([fresh, await world.client.list(), await world.events()]), /hunter2/);
});

test('two hosts share the work: a VM has one owner, and wakes anywhere from the store', async () => {
  await world.fork('nomad');
  await world.ask('nomad', 'append here', { id: 'm0' });
  const second = await world.addHost();
  const ids = range(10).map((index) => `m${index}`);
  for (const id of ids) await world.post('vm.inbox.nomad', 'count', id);
  assert.deepEqual((await world.outcome('vm.reply.nomad.m10')).seen, ['m0', ...ids]);
  assert.equal((await world.client.get('nomad')).host, world.host.id);

  await world.host.stop();
  const answer = await world.ask('nomad', 'notes');
  assert.deepEqual([answer.count, answer.notes], [12, ['here']]);
  assert.equal((await world.client.get('nomad')).host, second.id);
});
