import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { query } from '#dist/src/audit/query.js';
import { sync } from '#dist/src/audit/sync.js';
import { startFleet } from '../../support/model-fleet.js';
import { torporIn } from '../../support/cli.js';

test('a real history of wakes, forks, a rollback, a recovery and deletes has no fault', async (t) => {
  const world = await startFleet(t);
  const { client } = world;
  await world.ask('alice', 'count', { template: 'default' });
  await world.sleep('alice');
  await client.snapshot('alice', { name: 'asleep' });
  await world.ask('alice');
  await client.vm('alice').fork({ names: ['left', 'right'] });
  await client.restore('alice', { snapshot: 'asleep' });
  await client.vm('left').promote({ force: true });
  await world.host.stop('SIGKILL');
  await world.host.start();
  await world.ask('alice');
  await client.delete('alice');
  await client.create('alice');
  await assert.rejects(client.evict('nobody'));

  const file = join(world.folder, 'audit.sqlite');
  await sync(client, file, { signal: t.signal, onIncident: ({ message }) => assert.fail(message) });
  const { exitCode, stdout } = await torporIn(world.folder, ['audit', 'verify']);
  assert.match(stdout, /^No fault in \d+ events of 4 VMs, up to /);
  assert.equal(exitCode, 0);
  const sql = `SELECT generation, reason, ended_by, wake_ms >= 0, awake_ms >= 0 FROM generations WHERE name = ? ORDER BY started`;
  assert.deepEqual(
    [...query(file, sql, ['alice'])].map(({ cells }) => cells),
    [
      [1, 'create', 'vm.evicted', 1, 1],
      [2, 'wake', 'vm.restored', 1, 1],
      [3, 'rollback', 'vm.restored', 1, 1],
      [4, 'rollback', 'vm.failed', 1, 1],
      [5, 'recover', 'vm.deleted', 1, 1],
      [1, 'create', null, 1, null],
    ],
  );
});
