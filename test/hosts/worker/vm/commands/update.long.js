import assert from 'node:assert/strict';
import { test } from 'node:test';
import { AGENT, useWorld } from '../../../../support/world.js';

const world = useWorld();

/** Whether an exec can fill this much memory. */
async function fits(vm, mib) {
  const { exitCode, signal } = await world.client.exec(vm, [
    'dd',
    'if=/dev/zero',
    'of=/dev/null',
    `bs=${mib}M`,
    'count=1',
  ]);
  assert.ok(exitCode === 0 || signal === 'SIGKILL');
  return exitCode === 0;
}

test('memory grows in mid-turn with no restore, and a sleeping VM grows at its next wake', async () => {
  await world.fork('growing', { memoryMib: 48 });
  const first = await world.ask('growing');
  assert.equal(await fits('growing', 80), false);
  const answered = world.ask('growing', 'await gate');
  await world.begun('growing', 'gate');
  assert.equal((await world.client.update('growing', { memoryMib: 128 })).memoryMib, 128);
  assert.equal(await fits('growing', 80), true);
  await world.sh('growing', 'touch /tmp/gate.go');
  const { pid, token, count } = await answered;
  assert.deepEqual([pid, token, count], [first.pid, first.token, 2]);

  await world.sleep('growing');
  assert.equal((await world.client.update('growing', { memoryMib: 480 })).state, 'hibernated');
  assert.deepEqual(await world.machines(), []);
  assert.equal(await fits('growing', 400), true);
  assert.equal((await world.ask('growing')).count, 3);
  assert.deepEqual(
    (await world.events('growing', 'vm.updated')).map(({ data }) => [data.changed, data.options.memoryMib]),
    [
      [['memoryMib'], 128],
      [['memoryMib'], 480],
    ],
  );
});

test('an update that cannot be made changes nothing, and one that changes nothing has no event', async () => {
  const before = await world.fork('fixed');
  const cases = [
    [{ memoryMib: 128 }, 'invalid_request', /can only grow, and fixed has 256/],
    [{ memoryMib: 2048, keepalive: '1s' }, 'invalid_request', /the template allows 1024/],
    [{ env: { BIG: 'x'.repeat(200_000) } }, 'too_large', /the limit is 131072/],
    [{ memory: 512 }, 'invalid_request', /unknown field "memory"/],
  ];
  for (const [options, code, message] of cases)
    await assert.rejects(world.client.update('fixed', options), { code, message });
  await assert.rejects(world.client.update('nobody', { keepalive: '1s' }), { code: 'not_found' });
  assert.deepEqual(await world.client.update('fixed', { memoryMib: 256, template: 'default' }), before);
  assert.deepEqual(await world.history('fixed'), ['vm.created', 'vm.restored fork']);
});

test('new variables reach execs at once and the agent when it is replaced, and a new keepalive counts', async () => {
  await world.fork('changing');
  await world.client.update('changing', { env: { SECRET: 'hunter2' }, labels: { stage: 'two' } });
  assert.equal(await world.sh('changing', 'echo $SECRET'), 'hunter2');
  assert.equal((await world.ask('changing')).secret, null);

  await world.client.update('changing', { command: [...AGENT, 'again'] });
  const { count, secret } = await world.ask('changing');
  assert.deepEqual([count, secret], [1, 'hunter2']);
  await world.client.update('changing', { keepalive: '100ms' });
  assert.deepEqual((await world.asleep('changing')).labels, { stage: 'two' });
  assert.doesNotMatch(JSON.stringify(await world.events('changing')), /hunter2|again/);
});
