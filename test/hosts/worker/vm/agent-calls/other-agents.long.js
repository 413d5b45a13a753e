import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CALLERS } from '../../../../support/contract.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../../support/gateway.js';
import { until } from '../../../../support/until.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: CALLERS.python });

const run = async (vm, ...steps) => (await world.ask(vm, steps)).results;
const names = async () => (await world.client.list()).map(({ name }) => name);
const childrenOf = async (vm) => (await world.client.list()).filter(({ spawnedBy }) => spawnedBy?.vm === vm);
const codes = (results) => results.map((result) => result?.code);

for (const [language, command] of Object.entries(CALLERS)) {
  test(`an agent in ${language} spawns, forks, posts and asks, with no network`, async () => {
    await world.client.create('boss', { command, network: 'none' });
    await world.ask('boss', [], { id: language });
    const [child, answer, forks, , , answers, failure, , , settled] = await run(
      'boss',
      ['spawn', { name: 'worker', ttl: '1h' }],
      ['ask', '$0', [['pad', 300_000]]],
      ['fork', 2],
      ['post', '$2.0', [['pad', 1]]],
      ['post', '$2.1', [['pad', 2]]],
      ['answers', ['$3', '$4']],
      ['try', 'ask', '$0', [['fail']]],
      ['post', '$2.0', [['fail']]],
      ['post', '$2.1', [['wait', 'never']]],
      ['settled', ['$3', '$7', '$8'], '5s'],
    );
    assert.match(child, /^boss-worker-/);
    assert.deepEqual([answer.results[0].length, answer.seen.length, answer.sender], [300_000, 1, 'vm boss']);
    assert.deepEqual(
      answers.map(({ results, seen }) => [results[0], seen[0], seen.length]),
      [
        ['x', language, 2],
        ['xx', language, 2],
      ],
      "a fork has its parent's memory, and does not go on with its parent's message",
    );
    assert.deepEqual([failure.code, failure.reason], ['call_failed', 'agent_failed']);
    assert.match(failure.message, /told to fail/);
    assert.deepEqual(codes(settled), [undefined, 'call_failed', 'timeout']);
    const { ttl, network } = await world.client.get(child);
    assert.deepEqual({ ttl, network }, { ttl: '1h', network: 'none' });
    for (const vm of [child, ...forks]) {
      const [{ authtype, authid }] = await world.events(vm, 'vm.created');
      assert.deepEqual([authtype, authid], ['vm', 'boss']);
    }
    if (language !== 'python') {
      const [each] = await run('boss', ['askEach', [child, forks[0]], [['pad', 3]]]);
      assert.deepEqual(
        each.map(({ results }) => results),
        [['xxx'], ['xxx']],
      );
    }

    await run('boss', ['deleteChild', child], ['deleteChild', child]);
    assert.deepEqual(await names(), ['boss', ...forks]);
    assert.deepEqual(codes(await run('boss', ['try', 'ask', child, []])), ['deleted']);
    await world.client.delete('boss');
    await until('its children are deleted with it', async () => (await names()).length === 0);
  });
}

test('a caller sleeps until the last of its answers has come, and wakes once', async () => {
  await world.fork('boss', { keepalive: '1s' });
  const [[one, other]] = await run('boss', ['fork', 2]);
  const steps = [
    ['post', one, [['wait', 'go']]],
    ['post', other, [['wait', 'go']]],
    ['answers', ['$0', '$1']],
  ];
  await world.post('vm.inbox.boss', steps, 'plan');
  await until('it sleeps on its calls', async () => {
    const { state, host, waitingOn } = await world.client.get('boss');
    return state === 'hibernated' && host === null && waitingOn?.length === 2;
  });
  const wakes = (await world.events('boss', 'vm.restored')).length;
  await world.client.signal(one, 'go', 1);
  await world.ask(one, []);
  await world.client.signal(other, 'go', 2);
  const { results } = await world.outcome('vm.reply.boss.plan');
  assert.deepEqual(
    results[2].map((answer) => answer.results),
    [[1], [2]],
  );
  assert.equal((await world.events('boss', 'vm.restored')).length, wakes + 1);
});

test('each call happens once through a retry, a replay and a resend', async () => {
  await world.fork('boss');
  const steps = [
    ['fork', 1],
    ['ask', '$0.0', []],
    ['ask', '$0.0', []],
    ['post', '$0.0', [['pad', 1]]],
  ];
  const { results, attempt } = await world.client
    .send('boss', [...steps, ['crashOnce']], { wait: '5m' })
    .then((reply) => ({ ...reply.json(), attempt: reply.attempt }));
  const [[child], first, second] = results;
  assert.deepEqual([attempt, first.seen.length, second.seen.length], [2, 1, 2]);

  await world.client.snapshot('boss');
  const [[sibling]] = await run('boss', ['fork', 1], ['ask', '$0.0', []], ['ask', child, []]);
  const { generation } = await world.client.get('boss');
  process.kill((await world.machines()).find(({ token }) => token === generation.token).pid, 'SIGKILL');
  await until('it has failed', async () => (await world.events('boss', 'vm.failed')).length > 0);
  assert.equal((await world.ask('boss', [])).seen.length, 3, 'the message was replayed');
  assert.equal((await world.ask(child, [])).seen.length, 5);

  await assert.rejects(run('boss', ['post', child, []], ['fail']), { code: 'agent_failed' });
  const { letter } = await until('it has a letter', async () => (await world.client.listLetters('boss'))[0]);
  await world.client.resendLetter('boss', letter);
  await until(
    'it fails again',
    async () => (await world.events('boss', 'message.deadlettered')).length === 2,
  );
  assert.equal((await world.ask(child, [])).seen.length, 7);
  assert.deepEqual(
    (await childrenOf('boss')).map(({ name }) => name),
    [child, sibling].sort(),
  );
});

test('a key makes two wordings one call', async () => {
  await world.fork('boss');
  const [[child], one, other] = await run(
    'boss',
    ['fork', 1],
    ['post', '$0.0', [], 'k'],
    ['post', '$0.0', [['pad', 1]], 'k'],
  );
  assert.deepEqual(one, other);
  assert.equal((await world.ask(child, [])).seen.length, 2);
});

test('a key makes one call of two that name their children differently', async () => {
  await world.fork('boss');
  const [child, sameChild, forks, sameForks] = await run(
    'boss',
    ['spawn', { name: 'one', key: 'k' }],
    ['spawn', { name: 'other', key: 'k' }],
    ['fork', 1, 'k'],
    ['fork', 2, 'k'],
  );
  assert.deepEqual([sameChild, sameForks], [child, forks]);
  assert.deepEqual(await names(), ['boss', child, ...forks].sort());
});

test("a wait is refused at once if another agent's post comes after one that has no answer yet", async () => {
  await world.fork('boss');
  const [[child]] = await run('boss', ['fork', 1]);
  const theirs = { vm: child, id: 'call-of-another' };
  const results = await run(
    'boss',
    ['post', child, [['wait', 'go']]],
    ['try', 'settled', ['$0', theirs], '1s'],
  );
  assert.equal(results[1].code, 'forbidden');
});

test('an agent reaches only its own children, until the operator grants more', async () => {
  await Promise.all([world.fork('boss'), world.fork('billing'), world.fork('other')]);
  const [[theirs], posted] = await run('other', ['fork', 1], ['post', '$0.0', []]);
  const refused = await run(
    'boss',
    ['try', 'ask', 'billing', []],
    ['try', 'post', theirs, []],
    ['try', 'post', 'nobody', []],
    ['try', 'deleteChild', theirs],
    ['try', 'answers', [posted]],
    ['try', 'spawn', { template: 'privileged' }],
    ['try', 'spawn', { secrets: ['KEY'] }],
    ['try', 'spawn', { agents: { reach: ['*'] } }],
  );
  assert.deepEqual(codes(refused), [...Array(6).fill('forbidden'), 'invalid_request', 'invalid_request']);
  const denial = await until('it is told', async () => (await world.events('billing', 'access.denied'))[0]);
  assert.deepEqual([denial.authtype, denial.authid, denial.data.operation], ['vm', 'boss', 'post']);

  await world.client.update('boss', { agents: { reach: 'bill*' } });
  await world.client.update('billing', { agents: { reach: 'boss' } });
  const [answer, deletion, loop] = await run(
    'boss',
    ['ask', 'billing', []],
    ['try', 'deleteChild', 'billing'],
    ['ask', 'billing', [['try', 'ask', 'boss', []]]],
  );
  assert.deepEqual(
    [answer.sender, deletion.code, loop.results[0].code],
    ['vm boss', 'forbidden', 'conflict'],
  );
});

test('only an admin of all VMs may set what an agent reaches', async (t) => {
  await world.fork('boss');
  const tokens = {
    manager: { secret: { env: 'MANAGER' }, scopes: ['manage', 'exec'] },
    local: { secret: { env: 'LOCAL' }, scopes: ['admin'], vms: 'boss*' },
  };
  const env = { MANAGER: 'the-token-of-a-manager', LOCAL: 'the-token-of-a-local-admin' };
  const { url } = await gatewayFor(t, world, { tokens }, env);
  const statuses = [];
  for (const token of [env.MANAGER, env.LOCAL, ADMIN_TOKEN]) {
    const [headers, body] = [{ authorization: `Bearer ${token}` }, '{"agents":{"reach":["*"]}}'];
    statuses.push((await fetch(`${url}/v1/vms/boss`, { method: 'PATCH', headers, body })).status);
  }
  assert.deepEqual(statuses, [403, 403, 200]);
});

test('fan-out, the whole tree and its depth have limits, and a deleted child makes room', async () => {
  await world.fork('boss', { agents: { maxChildren: 2, maxDescendants: 3, maxDepth: 2 } });
  const [many, [one, other], third] = await run('boss', ['try', 'fork', 3], ['fork', 2], ['try', 'fork', 1]);
  assert.deepEqual(codes([many, third]), ['queue_full', 'queue_full']);
  const [[grandchild], fourth] = await run(one, ['fork', 1], ['try', 'fork', 1]);
  assert.match(fourth.message, /may have 3 children in all/);
  assert.match((await run(grandchild, ['try', 'fork', 1]))[0].message, /2 levels/);

  await run('boss', ['deleteChild', one]);
  await until('its own child goes too', async () => !(await names()).includes(grandchild));
  const [[next]] = await run('boss', ['fork', 1]);
  assert.deepEqual(await names(), ['boss', other, next].sort());
});

test('a fork that partly fails leaves no child, and a resend makes them all', async () => {
  const { uid } = await world.fork('boss', { maxAttempts: 1 });
  const { reached, release } = await world.host.holdAt('child:listed', 'boss');
  await world.post('vm.inbox.boss', [['fork', 2]], 'partly');
  await reached;
  const [taken, other] = (await world.bus.descendants.of(uid)).map(({ name }) => name);
  await world.fork(taken);
  release();
  assert.equal((await world.outcome('vm.reply.boss.partly')).code, 'agent_failed');
  assert.deepEqual(await names(), ['boss', taken]);

  await world.client.delete(taken);
  const [{ letter }] = await world.client
    .listLetters('boss')
    .then((all) => all.filter(({ id }) => id === 'partly'));
  const id = await world.client.resendLetter('boss', letter);
  assert.deepEqual((await world.outcome(`vm.reply.boss.${id}`)).results, [[taken, other]]);
  assert.equal((await childrenOf('boss')).length, 2);
});

for (const label of ['child:listed', 'post:stored'])
  test(`kill -9 at ${label} makes one child, which gets one message`, async () => {
    await world.fork('boss');
    const { died } = await world.host.killAt(label, 'boss');
    await world.post(
      'vm.inbox.boss',
      [
        ['fork', 1],
        ['ask', '$0.0', []],
      ],
      label.replace(':', '-'),
    );
    await died;
    await world.host.start();
    const { results } = await world.outcome(`vm.reply.boss.${label.replace(':', '-')}`);
    assert.deepEqual(await names(), ['boss', results[0][0]]);
    assert.equal((await world.ask(results[0][0], [])).seen.length, 2);
  });
