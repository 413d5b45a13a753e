// How many spare VMMs a host keeps, and for how long. spares.long.js has real ones.
import assert from 'node:assert/strict';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { SPARE_DELAY_MS, Spares } from '#dist/hosts/worker/machines/spares.js';
import { makeFolder, removeFolder } from '../../../support/folders.js';

const done = () => Promise.resolve();

async function start(t, hostMemoryMib = 64 * 1024) {
  const folder = await makeFolder();
  const file = join(folder, 'template');
  await writeFile(file, '');
  let nowMs = 0;
  t.mock.timers.enable({ apis: ['setTimeout', 'setInterval'] });
  t.mock.method(performance, 'now', () => nowMs);
  const [alive, counts] = [new Set(), { started: 0, applied: [] }];
  const prepare = () => {
    const machine = {
      id: counts.started,
      isAlive: () => Promise.resolve(true),
      kill: () => done(alive.delete(machine)),
    };
    counts.started++;
    alive.add(machine);
    return Promise.resolve(machine);
  };
  const spares = new Spares(folder, hostMemoryMib, { debug: ({ err }) => assert.ifError(err) });
  t.after(() => spares.close().then(() => removeFolder(folder)));
  const kind = (spec) => ({ spec, base: { memory: file, system: file, root: file, disk: file } });
  const network = (policy) => ({ policy, applyTo: (machine) => done(counts.applied.push(machine)) });
  return {
    ...{ alive, counts, file, spares },
    order: (count, spec = 'small', policy = 'public') => {
      while (count-- > 0) spares.order({ driver: { prepare }, kind: kind(spec), network: network(policy) });
    },
    take: async (spec = 'small', policy = 'public') =>
      Boolean(await spares.take(kind(spec), network(policy))),
    pass: (ms) => {
      nowMs += ms;
      t.mock.timers.tick(ms);
      return spares.settled();
    },
  };
}

test('each restore is followed by one spare of its kind, but only once restores have paused', async (t) => {
  const { alive, order, pass, take } = await start(t);
  order(2);
  await pass(SPARE_DELAY_MS - 1);
  order(1, 'large');
  await pass(SPARE_DELAY_MS - 1);
  assert.equal(alive.size, 0);
  await pass(1);
  assert.deepEqual(
    [await take('large'), await take('large'), await take(), await take(), await take()],
    [true, false, true, true, false],
  );
});

test("a restore prefers a spare of its network's policy, and renews the rules of any that it takes", async (t) => {
  const { alive, counts, order, pass, take } = await start(t);
  order(1, 'small', 'none');
  order(1, 'small', 'public');
  await pass(SPARE_DELAY_MS);
  const [closed, open] = alive;
  assert.deepEqual([await take('small', 'none'), counts.applied.slice(2)], [true, [closed]]);
  assert.deepEqual([await take('small', 'none'), counts.applied.slice(3)], [true, [open]]);
});

for (const [memoryMib, limit] of [
  [512, 1],
  [4096, 4],
  [512 * 1024, 16],
])
  test(`a host of ${memoryMib} MiB keeps at most ${limit}, and those are the newest`, async (t) => {
    const { alive, counts, order, pass, take } = await start(t, memoryMib);
    for (const spec of ['small', 'large']) {
      order(100, spec);
      await pass(SPARE_DELAY_MS);
    }
    assert.deepEqual([alive.size, counts.started, await take('small')], [limit, 2 * limit, false]);
  });

test('unused spares end after ten minutes, and the newest only when its template is gone', async (t) => {
  const { alive, file, order, pass } = await start(t);
  order(3);
  await pass(SPARE_DELAY_MS);
  await pass(9 * 60_000);
  assert.equal(alive.size, 3);
  await pass(2 * 60_000);
  assert.equal(alive.size, 1);
  await rm(file);
  await pass(10_000);
  assert.equal(alive.size, 0);
});
