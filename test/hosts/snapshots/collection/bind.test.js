import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { openStore } from '#dist/hosts/snapshots/stores/open-store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { bindStore } from '#dist/hosts/snapshots/collection/bind.js';
import { collect } from '#dist/hosts/snapshots/collection/collect.js';
import { assertDownloads, capture } from '../captures.js';
import { emptyBus, fleet } from './fleet.js';

after(stopBulkThreads);

test('of hosts that start at once, all those with one store join', async (t) => {
  const { folder, bus } = await emptyBus(t);
  const stores = await Promise.all([...'aaabbb'].map((name) => openStore({ location: join(folder, name) })));
  const outcomes = await Promise.allSettled(stores.map((store) => bindStore(bus, store)));
  const codes = outcomes.map(({ reason }) => reason?.code ?? 'ok').join(' ');
  assert.match(codes, /^(ok ok ok conflict conflict conflict|conflict conflict conflict ok ok ok)$/);
});

test('a new bus can neither bind nor collect an old store', async (t) => {
  const [{ store }, { bus }] = await Promise.all([fleet(t), emptyBus(t)]);
  for (const use of [bindStore, collect])
    await assert.rejects(use(bus, store), { code: 'conflict', message: /belongs to another bus/ });
});

test('what a store held before an unknown bus adopted it is never collected', async (t) => {
  const { folder } = await emptyBus(t);
  const [location, snapshot] = [join(folder, 'old'), await capture(folder, 'old')];
  await upload(snapshot, await openStore({ location }));
  const { store, gc } = await fleet(t, { location });
  await gc();
  await gc();
  await assertDownloads(snapshot, store);
});

test('once a host has turned encryption on, the store does not open without its key', async (t) => {
  const { folder, bus, store } = await fleet(t);
  const [{ location }, keyFile] = [store, join(folder, 'key')];
  await writeFile(keyFile, randomBytes(32).toString('hex'));
  await bindStore(bus, await openStore({ location, keyFile }));
  await writeFile(keyFile, randomBytes(32).toString('hex'));
  for (const options of [{ location }, { location, keyFile }])
    await assert.rejects(openStore(options), { code: 'forbidden', message: /--store-key/ });
});
