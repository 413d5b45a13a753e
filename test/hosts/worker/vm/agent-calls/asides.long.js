import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CALLERS } from '../../../../support/contract.js';
import { range, until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: CALLERS.python });

const asideIds = async (vm) => ((await world.client.get(vm)).setAside ?? []).map(({ id }) => id);

async function setAside(vm, id, ...steps) {
  await world.post(`vm.inbox.${vm}`, steps.length > 0 ? steps : [['aside', id]], id);
  await until(`${id} is set aside`, async () => (await asideIds(vm)).includes(id));
}

async function killMachine(vm) {
  const failures = async () => (await world.events(vm, 'vm.failed')).length;
  const [before, { generation }] = [await failures(), await world.client.get(vm)];
  process.kill((await world.machines()).find(({ token }) => token === generation.token).pid, 'SIGKILL');
  await until('it has failed', async () => (await failures()) > before);
}

for (const [language, command] of Object.entries(CALLERS))
  test(`an agent in ${language} chats on while an approval waits, through sleep`, async () => {
    const vm = `chat-${language}`;
    await world.client.create(vm, { command });
    await setAside(vm, 'refund', ['publish', { asks: 'refund' }], ['aside', 'refund']);
    await setAside(vm, 'deploy');
    const { seen, pid } = await world.ask(vm, [], { id: 'hello' });
    assert.deepEqual(seen, ['hello']);
    assert.deepEqual((await world.sleep(vm)).waitingFor, ['refund', 'deploy']);

    assert.equal((await world.client.signal(vm, 'deploy', 'no')).wasWaiting, true);
    assert.deepEqual((await world.outcome(`vm.reply.${vm}.deploy`)).results, [[false, 'no']]);
    await world.client.signal(vm, 'refund', 'yes');
    const answer = await world.outcome(`vm.reply.${vm}.refund`);
    assert.deepEqual(
      [answer.results[1], answer.seen, answer.pid],
      [[false, 'yes'], ['hello', 'deploy', 'refund'], pid],
    );
    assert.deepEqual(await world.outbox(vm), [{ asks: 'refund' }]);
    assert.deepEqual(await asideIds(vm), []);
    assert.equal((await world.events(vm, 'message.deferred')).length, 2);
  });

test('a time-out wakes the VM, and a repeat of the id hears the one answer', async () => {
  await world.fork('timed');
  await setAside('timed', 'ask', ['aside', 'nobody', '8s']);
  const repeat = world.ask('timed', [['fail']], { id: 'ask' });
  await world.sleep('timed');
  assert.deepEqual((await repeat).results, [[true, null]]);
  assert.deepEqual((await world.ask('timed', [], { id: 'next' })).seen, ['ask', 'next']);
});

test('a lost machine replays the messages in the order in which they ran', async () => {
  await world.fork('lost');
  await setAside('lost', 'first', ['publish', 1], ['aside', 'first']);
  await setAside('lost', 'second');
  await world.ask('lost', [], { id: 'chat' });
  await world.client.signal('lost', 'first', 'yes');
  await world.outcome('vm.reply.lost.first');
  await killMachine('lost');
  assert.deepEqual((await world.ask('lost', [], { id: 'after' })).seen, ['chat', 'first', 'after']);

  // Now the snapshot has the handler, and the inbox is trimmed past its message.
  await world.sleep('lost');
  await world.client.signal('lost', 'second', 'too');
  assert.deepEqual((await world.outcome('vm.reply.lost.second')).results, [[false, 'too']]);
  await killMachine('lost');
  assert.deepEqual((await world.ask('lost', [], { id: 'last' })).seen.slice(3), ['second', 'last']);
  assert.deepEqual(await world.outbox('lost'), [1]);
});

test('a message that is set aside is answered even if its replay was skipped', async () => {
  await world.fork('skipper', { maxAttempts: 1 });
  await setAside('skipper', 'ask');
  await killMachine('skipper');
  await until('it is replayed', async () => {
    const { vm, inbox, answered } = (await world.bus.vms.get('skipper')).value;
    return vm.state === 'running' && inbox.seq === answered.seq;
  });
  await killMachine('skipper');
  await until('it is skipped', async () => (await world.events('skipper', 'message.skipped')).length > 0);
  await world.client.signal('skipper', 'ask', 'yes');
  assert.deepEqual((await world.outcome('vm.reply.skipper.ask')).results, [[false, 'yes']]);
});

test('a message whose agent crashes, before or after its signal, is run again and gets that signal', async () => {
  await world.fork('crasher');
  await setAside('crasher', 'one', ['publish', 1], ['aside', 'one'], ['crashOnce'], ['attempt']);
  await world.ask('crasher', [['crashOnce']]);
  await world.sleep('crasher');
  await world.client.signal('crasher', 'one', 'yes');
  assert.deepEqual((await world.outcome('vm.reply.crasher.one')).results, [null, [false, 'yes'], null, 2]);
  assert.deepEqual(await world.outbox('crasher'), [1]);
});

test('a cancel, a failure and a delete each end a message that is set aside', async () => {
  await world.fork('ender');
  await setAside('ender', 'cancelled');
  await setAside('ender', 'failing', ['aside', 'failing'], ['fail']);
  await setAside('ender', 'deleted');
  await world.sleep('ender');
  await world.client.cancel('ender', { message: 'cancelled' });
  assert.equal((await world.outcome('vm.reply.ender.cancelled')).code, 'cancelled');
  assert.equal((await world.client.get('ender')).state, 'hibernated');
  await world.client.signal('ender', 'failing');
  assert.equal((await world.outcome('vm.reply.ender.failing')).code, 'agent_failed');
  await world.client.delete('ender');
  assert.equal((await world.outcome('vm.reply.ender.deleted')).code, 'deleted');
  const bodies = [];
  for (const { letter } of await world.client.listLetters('ender'))
    bodies.push(JSON.parse(Buffer.from((await world.client.readLetter('ender', letter)).data))[0][1]);
  assert.deepEqual(bodies.sort(), ['deleted', 'failing']);
});

test('a fork drops what its parent has set aside, and a rollback still answers it', async () => {
  await world.fork('parent');
  await world.client.snapshot('parent', { name: 'empty' });
  await setAside('parent', 'ask');
  await world.client.call('vm.fork', { vm: 'parent', names: ['copy'] });
  await world.client.signal('copy', 'ask', 'wrong');
  assert.deepEqual(
    [(await world.ask('copy', [], { id: 'own' })).seen, await asideIds('copy')],
    [['own'], []],
  );

  await world.client.restore('parent', { snapshot: 'empty' });
  await world.client.signal('parent', 'ask', 'yes');
  assert.deepEqual((await world.outcome('vm.reply.parent.ask')).results, [[false, 'yes']]);
});

for (const language of ['node', 'python'])
  test(`a handler in ${language} that a rollback has cancelled does not answer for its next run`, async () => {
    const vm = `undone-${language}`;
    await world.client.create(vm, { command: CALLERS[language], maxAttempts: 1 });
    await setAside(vm, 'ask', ['slowAside', 'ask', '/tmp/go']);
    await world.client.snapshot(vm, { name: vm });
    await world.client.restore(vm, { snapshot: vm });
    await world.client.signal(vm, 'ask', 'yes');
    await world.sh(vm, 'touch /tmp/go');
    assert.deepEqual((await world.outcome(`vm.reply.${vm}.ask`)).results, [[false, 'yes']]);
    assert.deepEqual(await world.events(vm, 'agent.restarted'), []);
  });

test('a message that is set aside is still answered after a promotion, and after an upgrade', async () => {
  const [{ digest, options }] = (await world.bus.templates.get('default')).value.versions;
  const version = {
    digest,
    recipe: '1'.repeat(64),
    options: { ...options, command: CALLERS.node },
    agent: '1',
  };
  await world.bus.templates.addVersion('next', version);
  await world.fork('moved');
  await setAside('moved', 'one', ['publish', 1], ['aside', 'one']);
  await setAside('moved', 'two', ['publish', 2], ['aside', 'two']);
  await world.client.vm('moved').fork({ names: ['winner'] });
  await world.client.vm('winner').promote();
  await world.client.signal('moved', 'one', 'first');
  assert.deepEqual((await world.outcome('vm.reply.moved.one')).results, [null, [false, 'first']]);

  await world.sleep('moved');
  await world.client.update('moved', { template: 'next' });
  await world.client.signal('moved', 'two', 'second');
  const { results, seen } = await world.outcome('vm.reply.moved.two');
  assert.deepEqual([results, seen], [[null, [false, 'second']], ['two']]);
  assert.deepEqual(await world.outbox('moved'), [1, 2]);
});

test('kill -9 at aside:returned answers the message once', async () => {
  await world.fork('returner');
  await setAside('returner', 'ask');
  const { died } = await world.host.killAt('aside:returned', 'returner');
  await world.client.postSignal('returner', 'ask', 'yes');
  await died;
  await world.host.start();
  assert.deepEqual((await world.outcome('vm.reply.returner.ask')).results, [[false, 'yes']]);
  assert.deepEqual((await world.ask('returner', [], { id: 'next' })).seen, ['ask', 'next']);
});

test('under a seeded mix of faults, each message gets its own signal, and the agent remembers each once, in order', async () => {
  let state = Number(process.env.TORPOR_TEST_SEED ?? 1);
  const below = (count) => (state = (state * 48_271) % 2_147_483_647) % count;
  await world.fork('mixed', { maxAttempts: 100 });
  const [waiting, answered] = [[], []];
  const finish = async (id) => {
    await world.client.signal('mixed', id, `for ${id}`);
    const { results, seen } = await world.outcome(`vm.reply.mixed.${id}`);
    assert.deepEqual(
      [results[0], seen],
      [
        [false, `for ${id}`],
        [...answered, id],
      ],
    );
    answered.push(id);
  };
  const chat = async (id) => {
    assert.deepEqual((await world.ask('mixed', [], { id })).seen, [...answered, id]);
    answered.push(id);
  };
  const actions = [
    ...Array(3).fill((id) => setAside('mixed', id).then(() => waiting.push(id))),
    ...Array(3).fill(() => waiting.length > 0 && finish(waiting.splice(below(waiting.length), 1)[0])),
    () =>
      waiting.length > 0 &&
      world.client.cancel('mixed', { message: waiting.splice(below(waiting.length), 1)[0] }),
    chat,
    () => world.sleep('mixed'),
    () => world.client.snapshot('mixed'),
    ...Array(2).fill((id) => chat(id).then(() => killMachine('mixed'))),
    () => world.host.stop('SIGKILL').then(() => world.host.start()),
  ];
  for (const step of range(60)) await actions[below(actions.length)](`m${step}`);
  for (const id of waiting) await finish(id);
  await chat('last');
  assert.deepEqual(await asideIds('mixed'), []);
});
