import assert from 'node:assert/strict';
import fs from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import { test } from 'node:test';
import { cgroupObstacle } from '#dist/hosts/drivers/firecracker/cgroup.js';

test('cgroups count as read-only if root cannot write to them, but not if an ordinary user cannot', async (t) => {
  t.mock.method(fs, 'readFile', () => Promise.resolve('cpu memory\n'));
  t.mock.method(fs, 'access', () => Promise.reject(new Error('EACCES')));
  syncBuiltinESMExports();
  const obstacleFor = (uid) => {
    for (const call of ['getuid', 'geteuid']) t.mock.method(process, call, () => uid);
    return cgroupObstacle();
  };
  assert.equal(await obstacleFor(0), '/sys/fs/cgroup is read-only');
  assert.equal(await obstacleFor(1000), undefined);
});
