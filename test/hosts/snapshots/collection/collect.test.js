import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { trashKey, GRACE_MS, manifestKey } from '#dist/hosts/snapshots/stores/store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { collect } from '#dist/hosts/snapshots/collection/collect.js';
import { collectPeriodically } from '#dist/hosts/snapshots/collection/periodic.js';
import { assertDownloads, capture } from '../captures.js';
import { range, until } from '../../../support/until.js';
import { fleet, interrupted } from './fleet.js';

after(stopBulkThreads);

function movableClock(t) {
  const now = Date.now.bind(Date);
  let aheadMs = 0;
  t.mock.method(Date, 'now', () => now() + aheadMs);
  return (ms) => (aheadMs += ms);
}

test('what no record names goes in two steps, and a dry run changes nothing', async (t) => {
  const { folder, bus, store, stored, setVm, gc } = await fleet(t);
  const [own, earlier, dead] = await Promise.all(['own', 'earlier', 'dead'].map((text) => stored(text)));
  await setVm('a', own, {
    local: { digest: 'f'.repeat(64), inbox: { seq: 0, timeUs: 0 }, foreign: false },
    earlier: [{ name: 'e', digest: earlier.digest, replacedAt: new Date().toISOString() }],
  });
  await setVm('b', dead, { state: 'deleted' });
  const partial = join(folder, 'store/manifests/x.partial');
  await writeFile(partial, '');
  assert.equal((await collect(bus, store)).setAsideObjects, 0);
  await utimes(partial, 0, 0);
  assert.equal((await collect(bus, store, { graceMs: -1000, dryRun: true })).setAsideObjects, 2);
  assert.ok(existsSync(partial));
  assert.equal((await gc()).setAsideObjects, 2);
  assert.ok(!existsSync(partial));
  await assertDownloads(dead, store);
  assert.equal((await collect(bus, store)).freedObjects, 0);
  const report = await gc();
  assert.deepEqual([report.freedObjects, report.storedObjects, report.vms.running], [2, 7, 1]);
  assert.deepEqual((await bus.store.report.get()).value, report);
  for (const snapshot of [own, earlier]) await assertDownloads(snapshot, store);
});

for (const race of ['an upload that reuses an unused chunk', 'a fork of a just-deleted snapshot']) {
  test(`${race} survives at each step of a collection`, async (t) => {
    const { folder, store, stored, setVm, setSnapshot, gc } = await fleet(t);
    for (let step = 1, reached = true; reached; step++) {
      let snapshot = await stored(`step ${step}`);
      await setSnapshot('gone', snapshot, 0);
      await setVm('a', snapshot, { state: 'deleted' });
      const through = interrupted(store, step, async () => {
        if (race.includes('upload')) await upload((snapshot = await capture(folder, `step ${step}`)), store);
        await setVm('a', snapshot);
        await assertDownloads(snapshot, store);
      });
      await gc(through);
      await gc();
      ({ reached } = through);
      if (reached) await assertDownloads(snapshot, store);
      await setVm('a', snapshot, { state: 'deleted' });
      await gc();
      await gc();
    }
  });
}

test('a snapshot that was deleted within the grace is still kept, even if it is aside', async (t) => {
  const { folder, bus, store, stored, setSnapshot, gc } = await fleet(t);
  const snapshot = await stored('named late');
  await gc();
  await utimes(join(folder, 'store', trashKey(manifestKey(snapshot.digest))), 0, 0);
  await setSnapshot('gone', snapshot, Date.now());
  assert.equal((await collect(bus, store)).putBackObjects, 2);
  await assertDownloads(snapshot, store);
});

test('an upload that is paused for two collections at any step stores its chunks again', async (t) => {
  const { folder, store, gc } = await fleet(t);
  const advance = movableClock(t);
  for (let step = 1, reached = true; reached; step++) {
    const snapshot = await capture(folder, `slow ${step}`);
    const through = interrupted(store, step, async () => {
      await gc();
      advance(GRACE_MS);
      await gc();
    });
    await upload(snapshot, through);
    await assertDownloads(snapshot, store);
    ({ reached } = through);
  }
});

test('a collector keeps others out, and stops if it was paused', async (t) => {
  const { store, stored, gc } = await fleet(t);
  const { digest } = await stored('unused');
  const advance = movableClock(t);
  const copy = async (from, to) => {
    await assert.rejects(gc(), { code: 'conflict', message: /Another collection/ });
    advance(GRACE_MS);
    return store.copy(from, to);
  };
  await assert.rejects(gc({ ...store, copy }), { code: 'timeout' });
  assert.ok(await store.has(manifestKey(digest)));
});

test('nothing is freed while a needed manifest or a record cannot be read', async (t) => {
  const { bus, store, stored, setVm, gc } = await fleet(t);
  const snapshot = await stored('hurt');
  await setVm('a', snapshot);
  await store.delete(manifestKey(snapshot.digest));
  const first = await gc();
  assert.match(first.obstacle, /is missing/);
  await bus.vms.put('a', { format: 2 }, (await bus.vms.get('a')).revision);
  const second = await gc();
  assert.match(second.obstacle, /Upgrade Torpor/);
  assert.deepEqual([first.setAsideObjects, second.setAsideObjects, second.freedObjects], [0, 0, 0]);
});

test('200 cycles level off, and older forks still download', async (t) => {
  const { store, stored, setVm, gc } = await fleet(t);
  const [forks, sizes] = [[], []];
  for (const cycle of range(200)) {
    const snapshot = await stored(`cycle ${cycle}`);
    await setVm('a', snapshot);
    if (cycle <= 3) await setVm(`fork-${forks.push(snapshot)}`, snapshot);
    if (cycle % 20 === 0) sizes.push((await gc()).storedObjects);
  }
  assert.deepEqual(new Set(sizes.slice(1)), new Set([51]));
  for (const fork of forks) await assertDownloads(fork, store);
});

test('a host collects in a child process, which leaves a report', async (t) => {
  const { bus, url, store } = await fleet(t);
  const [stopping, lines] = [new AbortController(), []];
  const log = { info: (_, line) => lines.push(line), warn: ({ err }, line) => lines.push(`${line} ${err}`) };
  const running = collectPeriodically({
    bus,
    url,
    location: store.location,
    everyMs: 50,
    log,
    signal: stopping.signal,
  });
  await until('it logs', () => lines.length > 0).finally(() => stopping.abort());
  await running;
  assert.equal(lines[0], 'The store was collected.');
  assert.equal((await bus.store.report.get()).value.storedObjects, 3);
});
