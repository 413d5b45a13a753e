// One VM cannot use up what others need, and a full stream loses nothing.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { BUDGETS } from '#dist/schemas/budgets.js';
import { LIMITS, MIB } from '#dist/schemas/limits.js';
import { StreamBudget } from '#dist/src/bus/storage/budget.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { startFleet } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';

const stateOf = async ({ bus }, stream) => (await bus.jsm.streams.info(`TORPOR_${stream}`)).state;
const limit = ({ bus }, stream, max_bytes) => bus.jsm.streams.update(`TORPOR_${stream}`, { max_bytes });
const LARGE = 1000 * 1024;

/** Its owner does nothing more until `release` is called. */
async function stall(world, vm) {
  await world.client.create(vm);
  await world.sleep(vm);
  const held = await world.host.holdAt('restore:starting', vm);
  await world.post('vm.restore', { vm }, 'wake');
  await held.reached;
  return held.release;
}

test("a stalled VM's commands stop at its budget, and others' get through, as does its own delete", async (t) => {
  const world = await startFleet(t);
  await world.client.create('calm');
  const release = await stall(world, 'stalled');
  const exec = { vm: 'stalled', command: ['cat'], stdin: 'x'.repeat(500 * 1024) };
  for (const number of range(60)) await world.post('vm.exec', exec, `exec-${number}`);

  const { error } = await world.outcome('result.stalled.exec-60');
  assert.deepEqual([error.code, error.retryable], ['queue_full', true]);
  const { bytes } = await stateOf(world, 'CONTROL');
  assert.ok(bytes > BUDGETS.control - MIB && bytes <= BUDGETS.control, `${bytes} bytes`);
  assert.equal((await world.client.evict('calm')).state, 'hibernated');

  // As if many VMs had used their budgets.
  await limit(world, 'CONTROL', bytes + 64 * 1024);
  await assert.rejects(world.client.restore('calm'), {
    code: 'queue_full',
    message: /TORPOR_CONTROL is full/,
  });
  assert.equal((await world.client.delete('calm')).state, 'deleted');
  await world.post('vm.delete', { vm: 'stalled' }, 'delete');
  await until('the delete is queued', async () => (await stateOf(world, 'INBOX')).messages === 0);
  release();
  assert.equal((await world.outcome('result.stalled.delete')).vm.state, 'deleted');
});

test('a VM queues so many commands, however small', async (t) => {
  const world = await startFleet(t);
  await stall(world, 'a');
  for (const number of range(LIMITS.queuedCommands))
    await world.post('vm.evict', { vm: 'a' }, `evict-${number}`);
  await assert.rejects(world.client.evict('a'), { code: 'queue_full', message: /at most 1000 commands/ });
  const { messages } = await stateOf(world, 'CONTROL');
  assert.ok(
    messages >= LIMITS.queuedCommands && messages < LIMITS.queuedCommands + 64,
    `${messages} are queued`,
  );
});

test('a delete gets through when the bus takes nothing else, and frees the room', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  for (const id of ['one', 'two']) await world.post('vm.inbox.a', 'hang', id);
  await until('only those are stored', async () => (await stateOf(world, 'INBOX')).messages === 2);
  await limit(world, 'INBOX', (await stateOf(world, 'INBOX')).bytes + 1);

  await assert.rejects(world.client.evict('a'), { code: 'queue_full' });
  assert.equal((await world.client.delete('a')).state, 'deleted');
  assert.deepEqual(
    (await world.client.listLetters('a')).map(({ id }) => id),
    ['one', 'two'],
  );
  assert.equal((await stateOf(world, 'INBOX')).messages, 0);
});

test('large messages stop at the budget, and each that got a receipt is answered', async (t) => {
  const world = await startFleet(t);
  const release = await stall(world, 'a');
  const body = 'count '.padEnd(LARGE, 'x');
  const posts = await Promise.allSettled(
    range(400).map((number) => world.client.post('a', body, { id: `m${number}`, wait: '2m' })),
  );
  const ids = posts.flatMap(({ value }) => value ?? []);
  assert.deepEqual([...new Set(posts.flatMap(({ reason }) => reason?.code ?? []))], ['queue_full']);
  assert.ok(ids.length * LARGE >= BUDGETS.inbox - MIB, `${ids.length} were taken`);
  await world.client.post('a', 'count', { id: 'small' });
  assert.deepEqual(await world.ask('other', body, { id: 'own', template: 'default' }), ['own']);

  release();
  assert.deepEqual((await world.outcome('vm.reply.a.small')).sort(), [...ids, 'small'].sort());
  await until('it takes large messages again', () => world.client.post('a', body).catch(() => false));
});

test('a client that ignores the budget gets errors, and cannot fill the stream', async (t) => {
  const world = await startFleet(t);
  await limit(world, 'INBOX', 512 * MIB);
  await stall(world, 'a');
  const refused = {};
  world.bus.nc.subscribe('vm.reply.a.*', { callback: (_, message) => (refused.reply = message.json()) });
  for (let sent = 0; sent < 500 && !refused.reply; sent++)
    await world.bus.js.publish('vm.inbox.a', Buffer.alloc(LARGE));
  const { code } = await until('one is refused', () => refused.reply);
  assert.equal(code, 'queue_full');
  assert.deepEqual(await world.ask('other', 'count', { id: 'own', template: 'default' }), ['own']);
});

test("a VM's replies push out only its own, and a repeat whose reply is gone does no work", async (t) => {
  const world = await startFleet(t);
  for (const vm of ['loud', 'quiet']) await world.ask(vm, 'count', { id: 'first', template: 'default' });
  for (const number of range(80)) await world.ask('loud', `pad ${LARGE}`, { id: `m${number}` });
  const { bytes } = await stateOf(world, 'REPLIES');
  assert.ok(bytes > BUDGETS.replies - 2 * MIB && bytes <= BUDGETS.replies + 1024, `${bytes} bytes`);

  assert.deepEqual(await world.ask('quiet', 'count', { id: 'first' }), ['first']);
  await assert.rejects(world.ask('loud', 'count', { id: 'first' }), {
    code: 'outcome_gone',
    retryable: false,
  });
  assert.equal((await world.ask('loud')).filter((id) => id === 'first').length, 1);
});

test('ids are remembered when other VMs have filled the streams of replies and results', async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  await world.ask('a', 'count', { id: 'message' });
  await world.client.signal('a', 'key', 1, { id: 'command' });
  await world.sleep('a');
  for (const [stream, subject] of [
    ['REPLIES', 'vm.reply.other.x'],
    ['RESULTS', 'result.other.x'],
  ]) {
    await limit(world, stream, 64 * 1024);
    for (const number of range(3)) await world.bus.js.publish(subject + number, Buffer.alloc(30 * 1024));
  }

  await assert.rejects(world.ask('a', 'count', { id: 'message' }), { code: 'outcome_gone' });
  await assert.rejects(world.client.signal('a', 'key', 1, { id: 'command' }), { code: 'outcome_gone' });
  assert.deepEqual(await world.ask('a', 'count', { id: 'next' }), ['message', 'next']);
  assert.equal((await world.events('a', 'vm.signalled')).length, 1);
});

test('no reply is removed before a durable subscriber has it: the messages wait, and the status says why', async (t) => {
  const world = await startFleet(t);
  const heard = [];
  const subscribe = () =>
    world.client.subscribe('away', ({ id }) => void heard.push(id), { source: 'replies' });
  await (await subscribe()).close();
  await world.client.create('a');
  const ids = range(75).map((number) => `m${number}`);
  for (const id of ids) await world.client.post('a', `pad ${LARGE}`, { id });
  await until('it says why', async () =>
    /durable subscriber/.test((await world.client.get('a')).error?.message),
  );
  assert.ok((await stateOf(world, 'REPLIES')).bytes < BUDGETS.replies + MIB);

  const subscription = await subscribe();
  await until('all are heard', () => heard.length >= ids.length);
  await subscription.close();
  assert.deepEqual([heard, (await world.client.get('a')).error], [ids, null]);
});

test('no outbox message is lost while a durable subscriber is away: at its limit the agent is refused', async (t) => {
  const world = await startFleet(t);
  const heard = [];
  const subscribe = () =>
    world.client.subscribe('away', (said) => void heard.push(said.text().trim()), { source: 'outbox' });
  await (await subscribe()).close();
  await world.client.create('a');
  const said = range(1200).map((number) => `s${number}`);
  for (const id of said) await world.client.post('a', 'say 1', { id });
  const say = (id) => world.ask('a', `say ${LIMITS.outboxBytes}`, { id });
  await assert.rejects(
    async () => {
      for (const number of range(200)) await say(`l${number}`).then(() => said.push(`l${number}`));
    },
    { message: /16 MiB that a durable subscriber has yet to read/ },
  );
  const inEightDays = () =>
    world.bus.outbox.expire(new AbortController().signal, Date.now() + 8 * 86_400_000);
  await inEightDays();

  const subscription = await subscribe();
  await until('all are heard', () => heard.length >= said.length);
  await subscription.close();
  assert.deepEqual(heard, said);
  for (const number of range(10)) await say(`more-${number}`);
  assert.ok((await stateOf(world, 'OUTBOX')).bytes <= BUDGETS.outbox);
  await inEightDays();
  assert.equal((await stateOf(world, 'OUTBOX')).messages, 10);
});

test("when the outbox's stream is full, what has been read makes room", async (t) => {
  const world = await startFleet(t);
  await limit(world, 'OUTBOX', MIB);
  for (const number of range(30)) await world.ask(`vm-${number % 2}`, 'say 100000', { template: 'default' });
  assert.equal((await stateOf(world, 'OUTBOX')).last_seq, 30);
});

test('a message that fails while the dead letters are full is kept, and blocks nothing', async (t) => {
  const world = await startFleet(t);
  const { client } = world;
  await client.create('a');
  await limit(world, 'DEAD', 100);
  for (const id of ['one', 'two', 'three'])
    await assert.rejects(world.ask('a', `fail ${id}`, { id }), { code: 'agent_failed' });
  assert.deepEqual(await world.ask('a', 'count', { id: 'next' }), ['next']);
  await world.sleep('a');
  await world.post('vm.inbox.a', 'hang', 'backlog');
  await client.delete('a');
  await client.create('a');
  assert.deepEqual(await world.ask('a', 'count', { id: 'new' }), ['new']);

  const bodies = async () =>
    Promise.all(
      (await client.listLetters('a')).map(async ({ letter }) =>
        Buffer.from((await client.readLetter('a', letter)).data).toString(),
      ),
    );
  assert.deepEqual(await bodies(), ['fail one', 'fail two', 'fail three', 'hang']);
  await client.deleteLetter('a', (await client.listLetters('a'))[1].letter);
  assert.equal((await client.listLetters('a')).length, 3);
  await limit(world, 'DEAD', MIB);
  await until('they are moved', async () => (await stateOf(world, 'HELD')).messages === 0);
  assert.deepEqual(await bodies(), ['fail one', 'fail three', 'hang']);
  await world.sleep('a');
  assert.equal((await stateOf(world, 'INBOX')).messages, 0);
});

test("one VM's dead letters stop at its budget, and those that it deletes make room", async (t) => {
  const world = await startFleet(t);
  const fail = (vm) =>
    assert.rejects(world.ask(vm, 'fail '.padEnd(LARGE), { template: 'default' }), { code: 'agent_failed' });
  for (let left = 70; left > 0; left--) await fail('a');
  await fail('b');
  assert.ok((await stateOf(world, 'DEAD')).bytes <= BUDGETS.dead + MIB);
  assert.deepEqual(
    [
      ...new Set(
        (await new Stream(world.bus, 'TORPOR_HELD').subjectsUnder('torpor.held.')).map(([vm]) => vm),
      ),
    ],
    ['a'],
  );

  const letters = await world.client.listLetters('a');
  assert.equal(letters.length, 70);
  for (const { letter } of letters.slice(10, 20)) await world.client.deleteLetter('a', letter);
  await until('the held ones are moved', async () => (await stateOf(world, 'HELD')).messages === 0);
  assert.equal((await world.client.listLetters('a')).length, 60);
});

test('a dead letter of the very largest size can be sent again', async (t) => {
  const world = await startFleet(t);
  await world.bus.js.publish('vm.inbox.a', Buffer.alloc(LIMITS.messageBytes, 'x'));
  const newest = (other) =>
    until('it is a dead letter', async () =>
      (await world.client.listLetters('a')).find(({ letter }) => letter !== other),
    );
  const { letter } = await newest();
  const id = await world.client.resendLetter('a', letter);
  const again = await newest(letter);
  const { data } = await world.client.readLetter('a', again.letter);
  assert.deepEqual([again.id, data.length], [id, LIMITS.messageBytes]);
});

test("a VM's log keeps its newest pieces within its budget, also across owners", async (t) => {
  const world = await startFleet(t);
  for (const number of range(3)) {
    const share = new StreamBudget(world.bus, 'logs', 'torpor.log.u');
    for (const index of range(8))
      await share.appendOverOldest('torpor.log.u', Buffer.alloc(LARGE), [], `${number}-${index}`);
  }
  const { messages, last_seq } = await stateOf(world, 'LOGS');
  assert.deepEqual([messages, last_seq], [Math.floor(BUDGETS.logs / LARGE), 24]);
});

test("a timer's message gets its whole answer stored", async (t) => {
  const world = await startFleet(t);
  await world.client.create('a');
  for (const number of range(150))
    await world.client.post('a', 'count', { id: `m${number}`.padEnd(63, 'x') });
  await world.ask('a', 'timer');
  const id = await until('the timer is answered', async () =>
    (await new Stream(world.bus, 'TORPOR_REPLIES').subjectsUnder('vm.reply.a.')).find((each) =>
      each.startsWith('timer-'),
    ),
  );
  const { data } = await world.client.reply('a', id);
  assert.ok(data.length > 9000);
  assert.equal(JSON.parse(Buffer.from(data)).at(-1), id);
});
