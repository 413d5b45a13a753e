// Chunks, dead letters, and what a replay does not repeat.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { torporIn } from '../../../../support/cli.js';
import { CONTRACT } from '../../../../support/contract.js';
import { range } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: CONTRACT.python });
const torpor = (...args) => torporIn(world.folder, args, { env: { NATS_URL: world.url } });
const loseMachine = async () => process.kill((await world.machines())[0].pid, 'SIGKILL');

test('chunks come in order before the reply, to the SDK and the command line', async () => {
  await world.fork('streamer');
  const [parts, chunks] = [range(30).map((number) => `${number} `), []];
  await world.ask(
    'streamer',
    { order: 'stream', parts },
    { onChunk: (chunk) => chunks.push([chunk.index, chunk.attempt, chunk.text()]) },
  );
  assert.deepEqual(
    chunks,
    parts.map((part, index) => [index, 1, part]),
  );
  const { stderr, stdout } = await torpor(
    'send',
    'streamer',
    '--stream',
    JSON.stringify({ order: 'stream', parts: ['a', 'b'] }),
  );
  assert.deepEqual([stderr, JSON.parse(stdout).seen.length], ['ab', 2]);
});

test('a dead letter is listed, read, sent again once and deleted, and the log says why it died', async () => {
  await world.fork('flaky', { maxAttempts: 2 });
  const order = { order: 'fail', unless: '/tmp/mended' };
  await assert.rejects(world.ask('flaky', order, { id: 'first', headers: { 'X-User': 'zoë' } }), {
    code: 'agent_failed',
  });
  await assert.rejects(world.ask('flaky', { order: 'crash' }, { id: 'second' }), { code: 'agent_crashed' });
  const letters = JSON.parse((await torpor('letter', 'ls', 'flaky', '--json')).stdout);
  assert.deepEqual(
    letters.map(({ id, attempts, error }) => [id, attempts, error.code]),
    [
      ['first', 2, 'agent_failed'],
      ['second', 2, 'agent_crashed'],
    ],
  );
  const shown = await torpor('letter', 'show', 'flaky', letters[0].letter);
  assert.deepEqual(JSON.parse(shown.stdout), order);
  assert.match(shown.stderr, /X-User: zoë/);

  await world.sh('flaky', 'touch /tmp/mended');
  const id = await world.client.resendLetter('flaky', letters[0].letter);
  assert.deepEqual((await world.client.reply('flaky', id)).json().result, { originalId: 'first' });
  await assert.rejects(world.client.resendLetter('flaky', letters[0].letter), { code: 'not_found' });
  await world.client.deleteLetter('flaky', letters[1].letter);
  await assert.rejects(world.client.deleteLetter('flaky', letters[1].letter), { code: 'not_found' });
  assert.deepEqual(await world.client.listLetters('flaky'), []);
  assert.match(
    (await torpor('vm', 'logs', 'flaky')).stdout,
    /RuntimeError: told to fail.*exited with code 1. It starts again/s,
  );
});

test('a replay publishes nothing again, sets no timer again, and gets the same signal', async () => {
  await world.fork('echo');
  await world.client.signal('echo', 'approve', 'yes');
  await world.ask('echo', { order: 'wait', key: 'approve' }, { id: 'm1' });
  await world.ask('echo', { order: 'setTimer', key: 'later', when: { in: '1h' } }, { id: 'm2' });
  await world.ask('echo', { order: 'publish', text: '"through the module"' }, { id: 'm3' });
  const timers = await world.client.listTimers('echo');
  await loseMachine();
  const { seen, notices } = await world.ask('echo', { order: 'state' }, { id: 'm4' });
  assert.deepEqual([seen, notices.at(-1).reason], [['m1', 'm2', 'm3', 'm4'], 'recover']);
  assert.deepEqual([(await world.outbox('echo')).length, await world.client.listTimers('echo')], [2, timers]);
});

test('with checkpoint: reply, an answer is in a stored snapshot before anyone hears it', async () => {
  await world.fork('careful', { checkpoint: 'reply' });
  const { result } = await world.ask('careful', { order: 'wait', key: 'k', timeout: '1ms' }, { id: 'm1' });
  const [{ snapshots }, [taken]] = [
    await world.client.get('careful'),
    await world.events('careful', 'snapshot.taken'),
  ];
  assert.deepEqual([result.timedOut, snapshots.stored], [true, taken.data.digest]);
  await loseMachine();
  assert.deepEqual((await world.ask('careful', { order: 'state' }, { id: 'm2' })).seen, ['m1', 'm2']);
});

test('torpor-each gives a command each message, fails with it, and kills it at a cancel', async () => {
  const script =
    'read -r order; case $order in hang) touch /tmp/hang.begun; sleep 999;; fail) exit 3;; esac; echo "$TORPOR_ID $order"';
  await world.client.create('shell', { command: ['torpor-each', 'sh', '-c', script], maxAttempts: 1 });
  await assert.rejects(world.client.send('shell', 'fail\n'), { message: /sh ended with code 3/ });
  await world.post('vm.inbox.shell', 'hang\n', 'slow');
  await world.begun('shell', 'hang');
  await world.client.cancel('shell');
  assert.equal((await world.client.send('shell', 'hello\n', { id: 'last' })).text(), 'last hello\n');
  assert.equal(await world.sh('shell', 'pgrep -c sleep || true'), '0');
});
