// Data as format 1 stores it must open whole in every later release.
import assert from 'node:assert/strict';
import { cp, readdir, readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { SnapshotCache } from '#dist/hosts/snapshots/cache/cache.js';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { DirectoryStore } from '#dist/hosts/snapshots/stores/directory-store.js';
import { HostDatabase } from '#dist/hosts/worker/database/host-database.js';
import { parseStored } from '#dist/schemas/parsing/parse.js';
import {
  AlarmRecord,
  EffectRecord,
  ExpiryRecord,
  LogRecord,
  TimersRecord,
  WaitRecord,
} from '#dist/schemas/records/agent.js';
import { DeadLetter } from '#dist/schemas/records/dead-letter.js';
import { ForkRecord } from '#dist/schemas/records/fork.js';
import { HostRecord } from '#dist/schemas/records/hosts.js';
import { SnapshotRecord } from '#dist/schemas/records/snapshot.js';
import { TemplateRecord } from '#dist/schemas/records/template.js';
import { VmRecord } from '#dist/schemas/records/vm.js';
import { folderFor } from '../support/folders.js';

const FIXTURES = join(import.meta.dirname, '../fixtures/format-1');

after(stopBulkThreads);

const RECORDS = {
  vm: VmRecord,
  snapshot: SnapshotRecord,
  template: TemplateRecord,
  'dead-letter': DeadLetter,
  'parked-vm': VmRecord,
  effect: EffectRecord,
  timers: TimersRecord,
  alarm: AlarmRecord,
  expiry: ExpiryRecord,
  wait: WaitRecord,
  log: LogRecord,
  host: HostRecord,
  fork: ForkRecord,
};
for (const [name, schema] of Object.entries(RECORDS)) {
  test(`the ${name} record of format 1 opens with every field`, async () => {
    const bytes = await readFile(join(FIXTURES, `${name}.json`));
    assert.deepEqual(parseStored(schema, bytes, name), JSON.parse(bytes.toString()));
  });
}

test('a snapshot and a journal of format 1 open', async (t) => {
  const folder = await folderFor(t);
  await cp(FIXTURES, folder, { recursive: true });
  const digest = basename((await readdir(join(folder, 'store/manifests')))[0], '.json');
  const journal = new HostDatabase(join(folder, 'journal.sqlite'));
  assert.deepEqual([journal.heldBy('bob'), journal.machines().length], [[digest], 1]);
  journal.close();

  const cache = await SnapshotCache.open(join(folder, 'cache'), new Set());
  const snapshot = await cache.get(digest, await DirectoryStore.open(join(folder, 'store')));
  const memory = Buffer.alloc(4 << 20)
    .fill('first', 4096, 8192)
    .fill('second', 3 << 20, (3 << 20) + 4096);
  assert.ok(memory.equals(await readFile(join(snapshot.folder, 'memory'))));
  assert.equal(await readFile(join(snapshot.folder, 'devices'), 'utf8'), 'device state');
});
