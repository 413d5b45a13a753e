import assert from 'node:assert/strict';
import { test } from 'node:test';
import { torporIn } from '../../support/cli.js';
import { startFleet } from '../../support/model-fleet.js';

test('--agents sets what an agent may reach, --no-agents takes it away, and a rollback does not bring it back', async (t) => {
  const { client, folder, url } = await startFleet(t);
  const torpor = (...words) => torporIn(folder, ['vm', ...words, '--url', url]);
  await torpor('create', 'lead', '--agents', 'reach=billing, team-*', '--agents', 'maxChildren=100');
  assert.deepEqual((await client.get('lead')).agents, { reach: ['billing', 'team-*'], maxChildren: 100 });
  assert.match((await torpor('show', 'lead')).stdout, /agents\treach=billing,team-\* maxChildren=100/);
  for (const [flag, problem] of [
    ['reaches=billing', /unknown field "reaches"/],
    ['reach=a.b', /use a name/],
    ['maxDepth=9', /maxDepth/],
  ])
    assert.match((await torpor('update', 'lead', '--agents', flag)).stderr, problem);

  const { name: snapshot } = await client.snapshot('lead');
  await torpor('update', 'lead', '--no-agents');
  assert.deepEqual((await client.restore('lead', { snapshot })).agents, {});
});
