import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loopJudge } from 'torpor';
import { startFamily } from '../model-family.js';

test('each outcome of a race has the fields of its verdict, and no branch is left', async (t) => {
  const { main, names, snapshots } = await startFamily(t);
  const error = new Error('my bug');
  const plans = [
    () => 1,
    () => 9,
    () => 'not a score',
    () => Promise.reject(error),
    async (branch) => {
      for (;;) await branch.report('the same');
    },
    () => new Promise(() => {}),
  ];
  const { winner, branches } = await main.race({
    count: plans.length,
    run: (branch) => plans[branch.index](branch),
    score: (_, value) => value,
    judge: loopJudge({ silence: '2s' }),
  });
  const expected = [
    { verdict: 'lost', value: 1, score: 1 },
    { verdict: 'won', value: 9, score: 9 },
    { verdict: 'failed', value: 'not a score', reason: 'it got no score' },
    { verdict: 'failed', error, reason: 'its function threw' },
    { verdict: 'stopped', reason: 'looping: the same turn 3 times in a row' },
    { verdict: 'stopped', reason: 'stalled: no output for 2 s' },
  ];
  assert.deepEqual(
    branches,
    expected.map((fields, index) => ({ name: branches[index].name, index, ...fields })),
  );
  assert.equal(winner, branches[1]);

  const judge = () => Promise.reject(error);
  await assert.rejects(
    main.race({ count: 1, run: (branch) => branch.report('a'), score: () => 1, judge }),
    error,
  );
  assert.deepEqual([await names(), await snapshots()], [['main'], []]);
});
