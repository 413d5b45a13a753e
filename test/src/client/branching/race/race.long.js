import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { execa } from 'execa';
import { loopJudge } from 'torpor';
import { torporIn } from '../../../../support/cli.js';
import { until } from '../../../../support/until.js';
import { AGENT, useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: null });

async function parent() {
  await world.client.create('main', { command: AGENT });
  return world.client.vm('main');
}

const names = async () => (await world.client.list()).map(({ name }) => name);
const snapshots = async () => (await world.client.listSnapshots()).map(({ name }) => name);
const shape = ({ name, state, forks }) => [
  state === 'deleted' ? `(${name})` : name,
  ...forks.map(shape).sort(),
];

test('a sleeping VM forks with a result for each child, the tree shows them, and a promotion ends them', async () => {
  const main = await parent();
  await world.ask('main', 'append before');
  await world.sleep('main');
  await world.client.create('taken');
  const { children } = await main.fork({ names: ['a', 'taken', 'b'] });
  assert.deepEqual(
    children.map(({ name, ok, error }) => [name, ok, error?.code]),
    [
      ['a', true, undefined],
      ['taken', false, 'conflict'],
      ['b', true, undefined],
    ],
  );
  assert.equal((await world.client.get('main')).state, 'hibernated');
  await world.ask('a', 'append winner');
  const { snapshot } = await children[2].vm.fork({ names: ['b1'] });
  assert.deepEqual((await world.client.vm('b1').tree()).map(shape), [['main', ['a'], ['b', ['b1']]]]);

  assert.equal((await main.tree({ limit: 1 }))[0].forks.length, 1);

  await assert.rejects(world.client.vm('taken').promote(), {
    code: 'invalid_request',
    message: /not a fork/,
  });
  const promoted = await torporIn(world.folder, ['vm', 'promote', 'a', '--url', world.url]);
  assert.match(promoted.stdout, /^main is running/, promoted.stderr);
  assert.deepEqual((await world.ask('main', 'notes')).notes, ['before', 'winner']);
  assert.deepEqual([await names(), await snapshots()], [['b1', 'main', 'taken'], [snapshot]]);
  assert.deepEqual((await main.tree()).map(shape), [['main', ['(b)', ['b1']]]]);
  await assert.rejects(world.client.vm('b1').promote(), { code: 'not_found', message: /has been deleted/ });
  await world.client.delete('b1');
  assert.deepEqual(await snapshots(), []);
  assert.deepEqual((await main.tree()).map(shape), [['main']]);
});

test('an attempt keeps a step that works, and rolls back memory and disk after one that fails', async () => {
  const main = await parent();
  assert.equal(await main.attempt(async (vm) => (await vm.send('append kept')).json().count), 1);
  const failing = main.attempt(async (vm) => {
    await vm.send('append dropped');
    await vm.commands.run('rm /usr/bin/git; false');
  });
  await assert.rejects(failing, { exitCode: 1 });
  assert.deepEqual((await world.ask('main', 'notes')).notes, ['kept']);
  assert.deepEqual([await main.files.exists('/usr/bin/git'), await snapshots()], [true, []]);
});

test('a race stops the branch that loops, promotes the best, and tells each verdict in the events', async () => {
  const main = await parent();
  const plans = [
    'while :; do echo "retry at $(date +%T)"; done',
    'echo 1 > score',
    'echo 9 > score',
    'echo private; exit 3',
  ];
  const { id, winner, branches } = await main.race({
    count: plans.length,
    run: (branch) => branch.commands.run(plans[branch.index]),
    score: async (branch) => Number(await branch.files.read('score')),
    judge: loopJudge(),
    turns: 'lines',
  });
  const verdicts = [
    ['stopped', undefined, 'looping: the same turn 3 times in a row'],
    ['lost', 1, undefined],
    ['won', 9, undefined],
    ['failed', undefined, 'a command ended with code 3'],
  ];
  assert.deepEqual(
    branches.map(({ verdict, score, reason }) => [verdict, score, reason]),
    verdicts,
  );
  assert.deepEqual([winner.index, await main.files.read('score')], [2, '9\n']);
  assert.deepEqual(
    [await names(), await snapshots(), (await world.client.get('main')).deleteAt],
    [['main'], [], undefined],
  );
  const told = (await world.events(undefined, 'branch.judged')).sort((a, b) =>
    a.subject.localeCompare(b.subject),
  );
  assert.deepEqual(
    told.map(({ data }) => [data.verdict, data.score, data.reason]),
    verdicts,
  );
  assert.ok(told.every(({ data }) => data.race === id && data.parent.vm === 'main'));
});

test('a race leaves no branch and an untouched parent when none passes or the caller throws', async () => {
  const main = await parent();
  const { generation } = await world.client.get('main');
  const silent = await main.race({
    count: 1,
    run: () => new Promise(() => {}),
    score: 'true',
    judge: loopJudge({ silence: '100ms' }),
  });
  assert.deepEqual([silent.winner, silent.branches[0].reason], [undefined, 'stalled: no output for 0.1 s']);
  const judge = () => Promise.reject(new Error('my bug'));
  await assert.rejects(main.race({ count: 1, run: (branch) => branch.send('count'), score: 'true', judge }), {
    message: 'my bug',
  });
  await assert.rejects(main.race({ count: 0, run: () => {}, score: 'true' }), { code: 'invalid_request' });
  assert.deepEqual(
    [await names(), await snapshots(), (await world.client.get('main')).generation],
    [['main'], [], generation],
  );
});

test('branches live for as long as their caller does, and then expire even in mid-work', async () => {
  await parent();
  const script = `
    import { connect } from 'torpor';
    const torpor = await connect();
    await torpor.vm('main').race({ count: 1, expiry: '4s', score: 'true', run: (branch) => (console.log(branch.name), branch.send('await ever')) });`;
  const caller = execa(process.execPath, ['--input-type=module', '-e', script], {
    env: { NATS_URL: world.url },
    reject: false,
  });
  const name = String(await once(caller.stdout, 'data')).trim();
  await until(
    'it has outlived its first deadline',
    async () => (await world.events(name, 'vm.updated')).length > 4,
  );
  assert.equal((await world.client.get(name)).state, 'running');
  caller.kill('SIGKILL');
  await caller;
  await until('it is deleted', async () => (await world.history(name)).at(-1) === 'vm.deleted deadline');

  await world.client.create('asleep');
  await world.sleep('asleep');
  await world.client.update('asleep', { deleteAfter: '500ms' });
  await until('one that sleeps is deleted too', async () => (await names()).length === 1);
});
