import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { mkdir, open, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { toMoves } from '#dist/hosts/snapshots/extents/layers.js';
import { folderBytes } from '#dist/hosts/tools/local/inspect.js';
import { SnapshotCache } from '#dist/hosts/snapshots/cache/cache.js';
import { DirectoryStore } from '#dist/hosts/snapshots/stores/directory-store.js';
import { layersOf } from '#dist/hosts/snapshots/cache/local.js';
import { sealFiles } from '#dist/hosts/snapshots/cache/seal.js';
import { sha256 } from '#dist/hosts/snapshots/format/manifest.js';
import { chunkKey, manifestKey } from '#dist/hosts/snapshots/stores/store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { folderFor } from '../../support/folders.js';

after(stopBulkThreads);

const MIB = 1024 * 1024;
const DESCRIPTION = {
  base: 'b'.repeat(64),
  platform: { driver: 'qemu', version: '7.2.0', accelerator: 'tcg', devices: 'd', cpu: 'c', cpuFeatures: [] },
  shape: { vcpus: 1, memoryMib: 8, diskMib: 1 },
  guest: { protocol: 1, kernel: 'a'.repeat(64), maxMemoryMib: 8 },
};
/** The second crosses from one chunk into the next, and the third is a page of zeros in a chunk of its own. */
const EXTENTS = [
  [4096, 4096],
  [MIB, 2 * MIB],
  [6 * MIB, 4096],
];

async function setUp(t) {
  const folder = await folderFor(t);
  const root = join(folder, 'store');
  const store = await DirectoryStore.open(root);
  const memory = Buffer.alloc(8 * MIB);
  for (const [offset, length] of EXTENTS.slice(0, 2)) randomBytes(length).copy(memory, offset);
  const cache = await SnapshotCache.open(join(folder, 'cache'), new Set());
  const capture = (base = DESCRIPTION.base, extents = EXTENTS) =>
    cache.add(async (partial) => {
      for (const [name, data] of Object.entries({ memory, devices: 'state', disk: '' }))
        await writeFile(join(partial, name), data);
      return sealFiles(partial, { ...DESCRIPTION, base }, { devices: 'whole', memory: extents, disk: [] });
    });
  const elsewhere = await SnapshotCache.open(join(folder, 'elsewhere'), new Set());
  return { folder, root, store, memory, cache, elsewhere, capture, snapshot: await capture() };
}

test('a snapshot comes back from the store with the same bytes and extents', async (t) => {
  const { store, memory, elsewhere, snapshot } = await setUp(t);
  await upload(snapshot, store);
  const [{ file, moves }] = layersOf(await elsewhere.get(snapshot.digest, store), 'memory');
  assert.deepEqual(moves, toMoves(EXTENTS));
  assert.ok(memory.equals(await readFile(file)));
});

test('a second snapshot stores only the chunk that changed, and mends a shared one that is damaged', async (t) => {
  const { root, store, memory, elsewhere, capture, snapshot } = await setUp(t);
  await upload(snapshot, store);
  const before = await folderBytes(join(root, 'chunks'));
  await writeFile(join(root, chunkKey(snapshot.manifest.parts.memory.chunks[0].digest)), 'rot');
  memory.fill(1, 6 * MIB, 6 * MIB + 4096);
  await upload(await capture(), store);
  const added = (await folderBytes(join(root, 'chunks'))) - before;
  assert.ok(added > 0 && added < 100, `${added} bytes were added`);
  assert.equal((await elsewhere.get(snapshot.digest, store)).digest, snapshot.digest);
});

test('scattered pages share a chunk, also across a full one, and come back in their places', async (t) => {
  const { store, memory, elsewhere, capture } = await setUp(t);
  const extents = [
    [0, 4096],
    [2 * MIB, MIB],
    [5 * MIB, 4096],
    [7 * MIB, 8192],
  ];
  memory.fill(0);
  for (const [offset, length] of extents) randomBytes(length).copy(memory, offset);
  const snapshot = await capture(undefined, extents);
  assert.deepEqual(
    snapshot.manifest.parts.memory.chunks.map((chunk) => chunk.extents),
    [[extents[1]], [extents[0], extents[2], extents[3]]],
  );
  await upload(snapshot, store);
  const [layer] = layersOf(await elsewhere.get(snapshot.digest, store), 'memory');
  assert.deepEqual(layer.moves, toMoves(extents));
  assert.ok(memory.equals(await readFile(layer.file)));
});

test('an upload that fails halfway commits no manifest', async (t) => {
  const { store, snapshot } = await setUp(t);
  const put = store.put.bind(store);
  let puts = 0;
  t.mock.method(store, 'put', (key, data) =>
    ++puts === 3 ? Promise.reject(new Error('away')) : put(key, data),
  );
  await assert.rejects(upload(snapshot, store), { message: 'away' });
  assert.equal(await store.get(manifestKey(snapshot.digest)), undefined);
});

const DAMAGE = {
  'a missing chunk': [({ chunk }) => rm(chunk), /is missing from the store/],
  'an empty chunk': [({ chunk }) => writeFile(chunk, ''), /\.br fails its checksum/],
  "another chunk's bytes": [
    async ({ chunk, other }) => writeFile(chunk, await readFile(other)),
    /\.br fails its checksum/,
  ],
  'a missing manifest': [({ manifest }) => rm(manifest), /\.json is missing/],
  'an edited manifest': [
    async ({ manifest }) => writeFile(manifest, `${await readFile(manifest, 'utf8')}\n`),
    /manifest fails its checksum/,
  ],
};
for (const [what, [inflict, message]] of Object.entries(DAMAGE)) {
  test(`${what} is named, and nothing enters the cache`, async (t) => {
    const { folder, root, store, elsewhere, snapshot } = await setUp(t);
    await upload(snapshot, store);
    const [, chunk, other] = snapshot.manifest.parts.memory.chunks.map(({ digest }) =>
      join(root, chunkKey(digest)),
    );
    await inflict({ chunk, other, manifest: join(root, manifestKey(snapshot.digest)) });
    await assert.rejects(elsewhere.get(snapshot.digest, store), { code: 'snapshot_damaged', message });
    assert.deepEqual(await readdir(join(folder, 'elsewhere')), []);
  });
}

test('one changed byte on the host is found, and is neither restored nor uploaded', async (t) => {
  const { store, cache, snapshot } = await setUp(t);
  assert.equal(await cache.get(snapshot.digest, undefined), snapshot);
  const file = await open(join(snapshot.folder, 'memory'), 'r+');
  await file.write('x', 6 * MIB + 5);
  await file.close();
  const expected = { code: 'snapshot_damaged', message: /memory file on the host fails its checksum/ };
  await assert.rejects(cache.get(snapshot.digest, undefined), expected);
  await assert.rejects(upload(snapshot, store), expected);
});

test('a copy that has been mended is a new object, so a machine that loaded the old one is not used', async (t) => {
  const { store, cache, snapshot } = await setUp(t);
  await upload(snapshot, store);
  const file = await open(join(snapshot.folder, 'memory'), 'r+');
  await file.write('x', 6 * MIB + 5);
  await file.close();
  assert.notEqual(await cache.get(snapshot.digest, store), snapshot);
});

test('a manifest from a later release is refused by its format', async (t) => {
  const { store, cache } = await setUp(t);
  const bytes = Buffer.from('{"format":3}');
  await store.put(manifestKey(sha256(bytes)), bytes);
  await assert.rejects(cache.get(sha256(bytes), store), { code: 'incompatible', message: /Upgrade Torpor/ });
});

test('opening the cache removes what nobody holds', async (t) => {
  const { folder, snapshot } = await setUp(t);
  await mkdir(join(folder, 'cache/partial-left-by-a-crash'));
  await SnapshotCache.open(join(folder, 'cache'), new Set([snapshot.digest]));
  assert.deepEqual(await readdir(join(folder, 'cache')), [snapshot.digest]);
});

test('a store that should be there is not begun afresh', async (t) => {
  const root = join(await folderFor(t), 'unmounted');
  await assert.rejects(DirectoryStore.open(root, { mustExist: true }), {
    code: 'store_unavailable',
    message: /Mount it/,
  });
});

test('a template is checked again once one of its files has been written', async (t) => {
  const { cache, capture } = await setUp(t);
  const { digest, folder } = await capture(null);
  assert.equal((await cache.get(digest, undefined)).digest, digest);
  await writeFile(join(folder, 'devices'), 'stale');
  await assert.rejects(cache.get(digest, undefined), { code: 'snapshot_damaged' });
});
