import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { range, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld();

const letterOf = (vm) =>
  until('its dead letter is told', async () => (await world.events(vm, 'message.deadlettered')).at(-1)?.data);

test('a message that always crashes the agent is dead-lettered after maxAttempts, and the next is answered', async () => {
  await world.fork('poisoned', { maxAttempts: 2 });
  await world.post('vm.inbox.poisoned', 'crash', 'poison');
  await world.post('vm.inbox.poisoned', 'count', 'next');

  const error = await world.outcome('vm.reply.poisoned.poison');
  assert.equal(error.code, 'agent_crashed');
  assert.match(error.message, /exited with code 1.*the agent was told to crash/s);
  assert.deepEqual((await world.outcome('vm.reply.poisoned.next')).seen, ['next']);
  const { id, code, attempts } = await letterOf('poisoned');
  assert.deepEqual({ id, code, attempts }, { id: 'poison', code: 'agent_crashed', attempts: 2 });
  assert.doesNotMatch(JSON.stringify(await world.events('poisoned')), /told to crash/);
  assert.equal((await world.client.send('poisoned', 'crash-once')).attempt, 2);
});

test('a message that always kills the machine is dead-lettered, and earlier messages are not forgotten', async () => {
  await world.fork('fatal', { maxAttempts: 2 });
  await world.ask('fatal', 'count', { id: 'before' });
  await assert.rejects(world.ask('fatal', 'panic'), { code: 'agent_crashed', message: /machine stopped/ });
  assert.deepEqual((await world.ask('fatal', 'count', { id: 'after' })).seen, ['before', 'after']);
  assert.equal((await world.events('fatal', 'vm.failed')).length, 2);
});

test('a message that kills the machine after its reply is left out of the replay in the end', async () => {
  await world.fork('afterwards', { maxAttempts: 1 });
  await world.ask('afterwards', 'then-panic', { id: 'bomb' });
  const { data } = await until(
    'it is skipped',
    async () => (await world.events('afterwards', 'message.skipped'))[0],
  );
  assert.equal(data.id, 'bomb');
  assert.deepEqual((await world.ask('afterwards', 'count', { id: 'next' })).seen, ['next']);
});

test('a command that follows a first message finds the VM that the message creates', async () => {
  await world.post('vm.inbox.newborn', 'count', 'first', [['Torpor-Snapshot', 'agent']]);
  assert.equal(await world.sh('newborn', 'pkill node || true; cat /run/torpor/name'), 'newborn');
  assert.equal((await world.outcome('vm.reply.newborn.first')).count, 1);
  assert.deepEqual(await world.events('newborn', 'vm.failed'), [], 'and "pkill node" ends no machine');
});

test('full streams of dead letters and replies block nothing', async () => {
  for (const stream of ['TORPOR_DEAD', 'TORPOR_REPLIES'])
    await world.bus.jsm.streams.update(stream, { max_bytes: 20_000 });
  await assert.rejects(world.client.send('nobody', Buffer.alloc(30_000)), { code: 'not_found' });
  const held = (await letterOf('nobody')).letter.split('.').at(-1);
  assert.equal((await world.client.readLetter('nobody', held)).data.length, 30_000);
  await world.fork('talker');
  for (const round of range(3))
    assert.equal((await world.client.send('talker', 'bytes 9000', { id: `r${round}` })).data.length, 9000);
  for (const stream of ['TORPOR_DEAD', 'TORPOR_REPLIES'])
    await world.bus.jsm.streams.update(stream, { max_bytes: 2 ** 29 });
});

test('POST /fail is tried again up to maxAttempts, unless it says not to', async () => {
  await world.fork('failing');
  await assert.rejects(world.ask('failing', 'fail'), {
    code: 'agent_failed',
    message: 'the agent was told to fail',
  });
  assert.equal((await letterOf('failing')).attempts, 3);
  await assert.rejects(world.ask('failing', 'fail ?retry=false'), { code: 'agent_failed' });
  assert.equal((await world.ask('failing')).count, 1);
  assert.equal((await letterOf('failing')).attempts, 1);
});

for (const [when, orders, message] of [
  ['in', ['await never'], /did not answer/],
  ['after', ['then-hang', 'count'], /did not ask for/],
]) {
  test(`an agent that hangs ${when} a turn is restarted after the timeout`, async () => {
    await world.fork('stuck', { timeout: '5s', maxAttempts: 1 });
    const pid = await world.sh('stuck', 'pgrep python3');
    for (const order of orders.slice(0, -1)) await world.ask('stuck', order);
    await assert.rejects(world.ask('stuck', orders.at(-1)), { code: 'timeout', message });
    await world.sh(
      'stuck',
      `until pgrep python3 | grep -vx ${pid}; do sleep 0.1; done; test ! -e /proc/${pid}`,
    );
  });
}

test("a command line is run by the shell, and its program's exit code and signal are the agent's", async () => {
  const agent = 'import os, torpor_agent; torpor_agent.serve(lambda message: str(eval(message.text())))';
  const command = `cd /tmp && WORD=$PORT python3 -c '${agent}'\n`;
  await world.client.create('lined', { command, env: { PORT: 8080 }, maxAttempts: 1 });
  const ask = async (code) => (await world.client.send('lined', code)).text();
  assert.equal(
    await ask('os.getcwd(), os.environ["WORD"], os.getsid(0) == os.getpid()'),
    "('/tmp', '8080', True)",
  );
  await assert.rejects(ask('os._exit(7)'), { code: 'agent_crashed', message: /exited with code 7/ });
  await assert.rejects(ask('os.kill(os.getpid(), 9)'), {
    code: 'agent_crashed',
    message: /killed by SIGKILL/,
  });
  const { stdout, exitCode } = await world.client.exec('lined', 'echo $PORT | tr 8 9; exit 3');
  assert.deepEqual([stdout, exitCode], ['9090\n', 3]);
});

test('a command that cannot start, and a VM with no agent, each say so', async () => {
  const noAgent = assert.rejects(world.client.send('empty', 'hello', { template: 'default' }), {
    code: 'no_agent',
  });
  await world.client.create('typo', { command: ['pyhton3'] });
  await assert.rejects(world.ask('typo'), {
    code: 'agent_crashed',
    message: /cannot run pyhton3: No such file/,
  });
  await noAgent;
  assert.deepEqual(await world.history('empty').then((history) => history.slice(0, 2)), [
    'vm.created',
    'vm.restored create',
  ]);
});

test('any bytes go both ways, up to the limits', async () => {
  await world.fork('bytes');
  const payload = randomBytes(LIMITS.replyBytes);
  const reply = await world.client.send('bytes', Buffer.concat([Buffer.from('raw '), payload]));
  assert.ok(payload.equals(reply.data));
  assert.equal(reply.contentType, 'application/x-raw');
  await assert.rejects(world.client.send('bytes', `bytes ${LIMITS.replyBytes + 1}`), { code: 'too_large' });
  await assert.rejects(world.client.send('bytes', Buffer.alloc(LIMITS.largeMessageBytes + 1)), {
    code: 'too_large',
  });
  assert.equal((await world.ask('bytes')).count, 1);
});

test("the agent gets the sender's headers, less those that would mislead it", async () => {
  await world.fork('headers');
  const given = {
    'X-User': 'zoë',
    'Content-Length': '1',
    'Transfer-Encoding': 'chunked',
    'Torpor-Attempt': '9',
  };
  const { headers, token } = await world.ask('headers', 'headers', { id: 'delivery/42', headers: given });
  assert.match(headers['Torpor-Id'], /^h-[0-9a-f]{40}$/);
  assert.deepEqual(headers, {
    'Torpor-Sender': 'user torpor',
    'Torpor-Id': headers['Torpor-Id'],
    'Torpor-Attempt': '1',
    'Content-Length': '7',
    'X-User': Buffer.from('zoë').toString('latin1'),
    'Torpor-Generation': token,
    'Torpor-Generation-Counter': '1',
  });
});

test('the same create succeeds, other options conflict, and a name can be used again', async () => {
  const first = await world.fork('again', { labels: { a: '1', b: '2' } });
  assert.equal((await world.fork('again', { labels: { b: '2', a: '1' } })).uid, first.uid);
  await assert.rejects(world.fork('again', { keepalive: '1h' }), { code: 'conflict' });

  await world.post('vm.inbox.again', 'await never', 'm1');
  await world.post('vm.inbox.again', 'count', 'm2');
  await world.begun('again', 'never');
  await world.client.delete('again');
  for (const id of ['m1', 'm2']) assert.equal((await world.outcome(`vm.reply.again.${id}`)).code, 'deleted');
  await assert.rejects(world.ask('again'), { code: 'not_found' });
  assert.notEqual((await world.fork('again')).uid, first.uid);
  assert.equal((await world.ask('again')).count, 1);
});

test('memoryMib limits what the agent and execs can use', async () => {
  await world.fork('small', { memoryMib: 48 });
  const { signal } = await world.client.exec('small', [
    'dd',
    'if=/dev/zero',
    'of=/dev/null',
    'bs=80M',
    'count=1',
  ]);
  assert.equal(signal, 'SIGKILL');
  assert.equal((await world.ask('small')).count, 1);
});

for (const [file, interpreter, answer] of [
  ['counter.cjs', ['node', '-e'], /^hello is message 1 for process \d+$/],
  ['echo.sh', ['sh', '-c'], /^HELLO$/],
]) {
  test(`the example ${file} answers`, async () => {
    const command = [
      ...interpreter,
      await readFile(new URL(`../../../../../examples/${file}`, import.meta.url), 'utf8'),
    ];
    await world.client.create('example', { command });
    assert.match((await world.client.send('example', 'hello')).text(), answer);
  });
}
