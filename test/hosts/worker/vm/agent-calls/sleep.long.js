// What an agent hears of its sleep, and its say in it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CONTRACT } from '../../../../support/contract.js';
import { range, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: CONTRACT.python });

/** Without what the snapshot "agent" had heard. */
const heard = ({ notices }) => notices.slice(1).map(({ type, reason }) => `${type} ${reason}`);

test('an agent that asks to sleep hears of that and of its wake, with the token and the time asleep', async () => {
  await world.fork('dozer');
  await world.ask('dozer', { order: 'sleep' });
  await world.asleep('dozer');
  const answer = await world.ask('dozer', { order: 'state' });
  assert.deepEqual(heard(answer), ['resume fork', 'suspend agent', 'resume wake']);

  const [, , evicted, woken] = await world.events('dozer');
  const { token, counter, asleepMs } = answer.notices.at(-1);
  assert.deepEqual([evicted.data.reason, { token, counter }], ['agent', woken.data.generation]);
  assert.ok(
    asleepMs > 0 &&
      asleepMs < Date.parse(woken.time) - Date.parse((await world.client.get('dozer')).createdAt),
  );
  assert.equal((await world.client.get('dozer')).state, 'running', 'it asked only once');
});

test('notices reach an agent in mid-turn, and a cancel ends that message or a queued one', async () => {
  await world.fork('busy');
  const { answered } = await world.hang('busy', 'slow');
  for (const id of ['unwanted', 'wanted']) await world.post('vm.inbox.busy', { order: 'state' }, id);
  await world.client.evict('busy', { force: true });
  await until('it is woken', async () => (await world.history('busy')).includes('vm.restored wake'));
  assert.equal(await world.client.cancel('busy', { message: 'unwanted' }), 'unwanted');
  assert.equal(await world.client.cancel('busy'), 'slow');

  await assert.rejects(answered, { code: 'cancelled' });
  assert.equal((await world.outcome('vm.reply.busy.unwanted')).code, 'cancelled');
  const answer = await world.outcome('vm.reply.busy.wanted');
  assert.deepEqual(answer.seen, ['wanted']);
  assert.deepEqual(heard(answer), ['resume fork', 'suspend command', 'resume wake', 'cancel command']);
  assert.deepEqual([await world.client.cancel('busy'), await world.client.listLetters('busy')], [null, []]);
});

test('a turn sleeps while it waits, and goes on from the same line', async () => {
  await world.fork('asker', { keepalive: '100ms', maxAttempts: 1 });
  await world.post('vm.inbox.asker', { order: 'wait', key: 'approve' }, 'first');
  await world.post('vm.inbox.asker', { order: 'state' }, 'second');
  const [{ local }] = await world.outbox('asker', 1);
  const asleep = await world.asleep('asker');
  assert.deepEqual([asleep.waitingFor, await world.machines()], [['approve'], []]);

  assert.equal((await world.client.signal('asker', 'other', 'early')).wasWaiting, false);
  assert.deepEqual((await world.asleep('asker')).generation, asleep.generation, 'another key wakes nothing');
  assert.equal((await world.client.signal('asker', 'approve', { by: 'zoë' })).wasWaiting, true);
  assert.deepEqual((await world.outcome('vm.reply.asker.first')).result, {
    local,
    timedOut: false,
    data: { by: 'zoë' },
  });
  assert.deepEqual((await world.outcome('vm.reply.asker.second')).seen, ['first', 'second']);
  assert.equal((await world.ask('asker', { order: 'wait', key: 'other' })).result.data, 'early');
  assert.doesNotMatch(JSON.stringify(await world.events('asker')), /zoë|early/);
});

test('a signal says whether it ended a wait, also just after a wake', async () => {
  await world.fork('waiter', { keepalive: '100ms' });
  await world.post('vm.inbox.waiter', { order: 'wait', key: 'go' }, 'first');
  await world.outbox('waiter', 1);
  await world.asleep('waiter');
  await world.client.update('waiter', { keepalive: '1h' });
  await world.post('vm.restore', { vm: 'waiter' }, 'wake');
  for (const id of ['one', 'two']) await world.post('vm.signal', { vm: 'waiter', key: 'go', data: id }, id);
  const results = await Promise.all(['one', 'two'].map((id) => world.outcome(`result.waiter.${id}`)));
  assert.deepEqual(
    results.map(({ wasWaiting }) => wasWaiting),
    [true, false],
  );
  assert.equal((await world.outcome('vm.reply.waiter.first')).result.data, 'one');

  await world.post('vm.inbox.waiter', { order: 'wait', key: 'later' }, 'second');
  await world.outbox('waiter', 2);
  await world.sleep('waiter');
  await world.sh('waiter', 'true');
  assert.equal((await world.client.signal('waiter', 'later')).wasWaiting, true);
});

test("a wait's time-out wakes its VM, and a cancel ends a wait without waking it", async () => {
  await world.fork('patient', { keepalive: '100ms' });
  await world.post('vm.inbox.patient', { order: 'wait', key: 'never' }, 'dropped');
  await world.outbox('patient', 1);
  const { generation } = await world.asleep('patient');
  assert.equal(await world.client.cancel('patient'), 'dropped');
  const after = await world.asleep('patient');
  assert.deepEqual([after.generation, after.waitingFor], [generation, []]);

  const answer = await world.ask('patient', { order: 'wait', key: 'never', timeout: '5s' }, { id: 'timed' });
  assert.deepEqual([answer.result.timedOut, answer.seen], [true, ['timed']]);
  assert.deepEqual(heard(answer).slice(-2), ['suspend idle', 'resume wake']);
});

test('a hold keeps a VM awake until it is released or expires', async () => {
  await world.fork('holder');
  await world.ask('holder', { order: 'hold', until: '/tmp/done' });
  await world.client.update('holder', { keepalive: '100ms' });
  await world.post('vm.evict', { vm: 'holder' }, 'evict');
  await world.sh(
    'holder',
    `curl -sf --unix-socket /run/torpor/api.sock -X PUT 'http://torpor/holds/forgotten?ttl=2s'`,
  );
  await world.sh('holder', 'touch /tmp/done');
  await world.asleep('holder');
  const events = await world.events('holder');
  assert.deepEqual(
    (await world.history('holder')).filter((line) => /restored|evicted/.test(line)),
    ['vm.restored fork', 'vm.evicted command'],
  );
  assert.ok(
    Date.parse(events.at(-1).time) -
      Date.parse(events.find(({ type }) => type.endsWith('exec.started')).time) >
      2000,
  );
});

test('numbered lines go through 6 sleeps with no gap and no repeat, and are read without a wake', async () => {
  await world.fork('talker');
  await world.ask('talker', { order: 'countAloud' });
  let log = '';
  for (const cycle of range(6)) {
    await world.client.restore('talker');
    await until('there is more', async () => (await world.log('talker')).length > log.length);
    await world.sleep('talker');
    log = await world.log('talker');
    assert.equal((await world.asleep('talker')).generation.counter, cycle);
  }
  const lines = log.split('\n').slice(0, -1);
  assert.deepEqual(
    lines,
    range(lines.length).map((number) => `line ${number}`),
  );
});

test('keepalive: auto takes its window from what it has measured', async () => {
  await world.fork('auto', { keepalive: 'auto' });
  // Each gap is a few milliseconds, so staying awake for longer than the least window gains nothing.
  for (let count = 0; count < 12; count++) {
    await world.ask('auto', { order: 'state' });
    await world.sh('auto', 'true');
  }
  await world.asleep('auto');
  assert.equal((await world.history('auto')).at(-1), 'vm.evicted idle');
});
