import assert from 'node:assert/strict';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { HostDatabase } from '#dist/hosts/worker/database/host-database.js';
import { Snapshots } from '#dist/hosts/worker/snapshots/snapshots.js';
import { folderFor } from '../../../support/folders.js';

test('a removal that still waits when the host stops is left for the next start, with no warning', async (t) => {
  const folder = await folderFor(t);
  const [cache, file, digest] = [join(folder, 'cache'), join(folder, 'journal.sqlite'), 'd'.repeat(64)];
  const warnings = [];
  const open = (database) =>
    Snapshots.open(cache, { database, log: { warn: (_, text) => warnings.push(text) }, limitBytes: 0 });
  const database = new HostDatabase(file);
  const snapshots = await open(database);
  await mkdir(join(cache, digest));
  database.hold('alice', digest);

  // Work on one digest takes turns, so the removal waits for the first of these, and the second for the removal.
  const look = () => snapshots.fetch('alice', digest, digest).catch(() => undefined);
  const first = look();
  snapshots.keepOnly('alice', []);
  const second = look();
  database.release('alice', digest);
  await snapshots.close();
  database.close();
  await Promise.all([first, second]);
  assert.deepEqual([warnings, await snapshots.isCached(digest)], [[], true]);

  const reopened = new HostDatabase(file);
  t.after(() => reopened.close());
  assert.equal(await (await open(reopened)).isCached(digest), false);
});
