import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { copyFile, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { readKeys } from '#dist/hosts/snapshots/stores/keys.js';
import { openStore } from '#dist/hosts/snapshots/stores/open-store.js';
import { chunkKey, manifestKey } from '#dist/hosts/snapshots/stores/store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { folderFor } from '../../support/folders.js';
import { assertDownloads, capture } from './captures.js';

after(stopBulkThreads);

const [OLD, NEW] = [randomBytes(32).toString('hex'), randomBytes(32).toString('hex')];

async function setUp(t) {
  const folder = await folderFor(t);
  const [location, keyFile] = [join(folder, 'store'), join(folder, 'key')];
  const open = async (...keys) => {
    await writeFile(keyFile, keys.join('\n'));
    return openStore({ location, keyFile: keys.length > 0 ? keyFile : undefined });
  };
  const snapshot = await capture(folder, 'a secret');
  const chunk = join(location, chunkKey(snapshot.manifest.parts.memory.chunks[0].digest));
  return { folder, location, open, snapshot, chunk };
}

test('each ordinary form of a key file gives the same key, and anything else is refused', async (t) => {
  const file = join(await folderFor(t), 'key');
  const secret = Buffer.from(OLD, 'hex');
  for (const form of [
    `${OLD}\n`,
    `\ufeff# ours\r\n${OLD.toUpperCase()}\r\n`,
    `${secret.toString('base64')}\n`,
    secret,
  ]) {
    await writeFile(file, form);
    assert.deepEqual((await readKeys(file))[0].secret, secret);
  }
  for (const form of ['', 'password\n', OLD.slice(32)]) {
    await writeFile(file, form);
    await assert.rejects(readKeys(file), { code: 'invalid_request', message: /openssl rand/ });
  }
});

test('turning encryption on and rotating the key lose nothing', async (t) => {
  const { folder, location, open } = await setUp(t);
  const snapshots = [];
  for (const keys of [[], [OLD], [NEW, OLD]]) {
    const [store, snapshot] = [await open(...keys), await capture(folder, `under ${keys.length} keys`)];
    await upload(snapshot, store);
    snapshots.push(snapshot);
    assert.equal(
      (await readFile(join(location, manifestKey(snapshot.digest)))).includes('qemu'),
      keys.length === 0,
    );
    for (const earlier of snapshots) await assertDownloads(earlier, store);
  }
});

test('a wrong or missing key is not damage, and overwrites nothing', async (t) => {
  const { open, snapshot, chunk } = await setUp(t);
  await upload(snapshot, await open(OLD));
  const before = await readFile(chunk);
  for (const store of [await open(), await open(NEW)]) {
    const expected = { code: 'store_unavailable', message: /--store-key/ };
    await assert.rejects(assertDownloads(snapshot, store), expected);
    await assert.rejects(upload(snapshot, store), expected);
  }
  assert.deepEqual(await readFile(chunk), before);
});

test('a change to any field of an envelope is damage, which the next upload mends', async (t) => {
  const { open, snapshot, chunk } = await setUp(t);
  const store = await open(OLD);
  for (const at of [0, 7, 8, 16, 40, 44, 60]) {
    await upload(snapshot, store);
    await assertDownloads(snapshot, store);
    const bytes = await readFile(chunk);
    bytes[at] ^= 2;
    await writeFile(chunk, bytes);
    await assert.rejects(assertDownloads(snapshot, store), { code: 'snapshot_damaged' });
  }
});

test('an object does not decrypt under another name', async (t) => {
  const { location, open } = await setUp(t);
  const store = await open(OLD);
  const [own, other] = ['a', 'b'].map((digit) => manifestKey(digit.repeat(64)));
  await store.put(own, Buffer.from('plain'));
  await copyFile(join(location, own), join(location, other));
  assert.notEqual(Buffer.from(await store.get(other)).toString(), 'plain');
});
