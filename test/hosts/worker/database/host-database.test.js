import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import Database from 'better-sqlite3';
import { HostDatabase } from '#dist/hosts/worker/database/host-database.js';
import { folderFor } from '../../../support/folders.js';

const fileFor = async (t) => join(await folderFor(t), 'journal.sqlite');

test("the host's id, machines and holds last", async (t) => {
  const file = await fileFor(t);
  const first = new HostDatabase(file);
  first.addMachine('token', "o'brien");
  for (const holder of ['a', 'a', 'b']) first.hold(holder, 'shared');
  first.release('a', 'shared');
  first.close();

  const second = new HostDatabase(file);
  assert.equal(second.hostId, first.hostId);
  assert.deepEqual(second.machines(), [{ token: 'token', vm: "o'brien" }]);
  assert.deepEqual([second.heldBy('a'), second.isHeld('shared')], [[], true]);
  second.close();
});

test('a second host cannot use the same folder', async (t) => {
  const file = await fileFor(t);
  const database = new HostDatabase(file);
  assert.throws(() => new HostDatabase(file), { code: 'conflict', message: /Another host is using/ });
  database.close();
});

test('a database from a later release, and a file that is none, are refused', async (t) => {
  const file = await fileFor(t);
  const database = new Database(file);
  database.pragma('user_version = 99');
  database.close();
  assert.throws(() => new HostDatabase(file), { code: 'incompatible', message: /format 99/ });
  await writeFile(file, 'x'.repeat(5000));
  assert.throws(() => new HostDatabase(file), { message: /is damaged/ });
});
