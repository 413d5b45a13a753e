// Snapshots that are made of changes, with a memory and a disk that are plain buffers.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { copyFile, open, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import fc from 'fast-check';
import { layerWriter } from '#dist/hosts/drivers/capture-files.js';
import { SnapshotCache } from '#dist/hosts/snapshots/cache/cache.js';
import { layersOf, verify } from '#dist/hosts/snapshots/cache/local.js';
import { sealChanges, sealFiles } from '#dist/hosts/snapshots/cache/seal.js';
import { applyLayers, stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { totalBytes, union } from '#dist/hosts/snapshots/extents/extents.js';
import { stamp } from '#dist/hosts/snapshots/extents/files.js';
import { toMoves } from '#dist/hosts/snapshots/extents/layers.js';
import { chunksOf, currentExtents } from '#dist/hosts/snapshots/format/manifest.js';
import { DirectoryStore } from '#dist/hosts/snapshots/stores/directory-store.js';
import { chunkKey } from '#dist/hosts/snapshots/stores/store.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { savedStateOf } from '#dist/hosts/worker/machines/restorable.js';
import { folderFor } from '../../support/folders.js';
import { range } from '../../support/until.js';
import { DESCRIPTION } from './captures.js';

after(stopBulkThreads);

const [PAGE, MIB] = [4096, 1024 * 1024];
const PAGES = (8 * MIB) / PAGE;
const METADATA = { ...DESCRIPTION, base: 'b'.repeat(64), shape: { vcpus: 1, memoryMib: 8, diskMib: 8 } };
const PARTS = ['memory', 'disk'];

/** A machine whose memory and disk have the same bytes. */
class Model {
  template = randomBytes(PAGES * PAGE);
  bytes = Buffer.from(this.template);
  written = [];

  static async make(t) {
    const model = new Model();
    const folder = (model.folder = await folderFor(t));
    model.store = await DirectoryStore.open(join(folder, 'store'));
    model.cache = await SnapshotCache.open(join(folder, 'cache'), new Set());
    await writeFile((model.base = join(folder, 'base')), model.template);
    return model;
  }

  write(page, count, from = randomBytes(count * PAGE)) {
    const length = from.copy(this.bytes, page * PAGE);
    this.written = union(this.written, [[page * PAGE, length]]);
  }

  free(page, count) {
    this.write(page, count, this.template.subarray(page * PAGE, (page + count) * PAGE));
  }

  async capture() {
    const previous = this.snapshot;
    const source = join(this.folder, 'source');
    await writeFile(source, this.bytes);
    this.snapshot = await this.cache.add(async (folder) => {
      await writeFile(join(folder, 'devices'), randomBytes(8));
      const changes = {};
      for (const name of PARTS) {
        const writer = layerWriter(folder, name, {
          base: this.base,
          previous: previous && savedStateOf(previous),
        });
        await writer.add(source, toMoves(this.written));
        changes[name] = writer.changes;
      }
      return sealChanges(folder, METADATA, previous, changes);
    });
    this.written = [];
    return this.snapshot;
  }

  async assertRestores(snapshot, expected = this.bytes) {
    await verify(snapshot);
    for (const name of PARTS) {
      const file = join(this.folder, 'restored');
      await copyFile(this.base, file);
      await applyLayers(layersOf(snapshot, name), file);
      assert.ok(expected.equals(await readFile(file)), `its ${name} is as it was`);
    }
    const moves = layersOf(snapshot, 'disk').flatMap((layer) => layer.moves);
    assert.ok(
      moves.every(([from, to]) => from === to),
      'QEMU can read the layers of its disk',
    );
  }

  emptyCache(name) {
    return SnapshotCache.open(join(this.folder, name), new Set());
  }
}

const edit = fc.tuple(
  fc.constantFrom('write', 'write', 'free'),
  fc.nat(PAGES - 1),
  fc.constantFrom(1, 3, 40, 700),
);
const round = fc.tuple(
  fc.array(edit, { maxLength: 6 }),
  fc.constantFrom('stay', 'stay', 'stay', 'move', 'back'),
);

test('after any writes, moves to other hosts and rollbacks, every snapshot has its own bytes, from the cache and from the store', async (t) => {
  const run = async (rounds) => {
    const model = await Model.make(t);
    const taken = [];
    for (const [index, [edits, then]] of rounds.entries()) {
      for (const [how, page, count] of edits) model[how](page, Math.min(count, PAGES - page));
      const previous = model.snapshot?.manifest;
      const snapshot = await model.capture();
      await upload(snapshot, model.store, { previous, isAwaited: true });
      await model.assertRestores(snapshot);
      taken.push({ digest: snapshot.digest, bytes: Buffer.from(model.bytes) });
      if (then === 'stay') continue;
      const { digest, bytes } = then === 'move' ? taken.at(-1) : taken[index >> 1];
      if (then === 'move') model.cache = await model.emptyCache(`cache-${index}`);
      else if (digest !== snapshot.digest) await model.cache.removeUnless(digest, () => false);
      model.snapshot = await model.cache.get(digest, model.store);
      bytes.copy(model.bytes);
      await model.assertRestores(model.snapshot);
    }
    await rm(model.folder, { recursive: true });
  };
  await fc.assert(fc.asyncProperty(fc.array(round, { minLength: 8, maxLength: 12 }), run), {
    numRuns: 4,
    endOnFailure: true,
  });
});

test('many small changes leave few layers and few outdated bytes, and store a small multiple of themselves', async (t) => {
  const model = await Model.make(t);
  model.write(0, PAGES / 2);
  const seen = new Set(chunksOf((await model.capture()).manifest).map(({ digest }) => digest));
  let storedBytes = 0;
  for (const number of range(150)) {
    model.write((number * 389) % (PAGES - 8), 8);
    const snapshot = await model.capture();
    for (const chunk of snapshot.manifest.parts.memory.chunks) {
      assert.ok(2 * totalBytes(currentExtents(chunk)) >= totalBytes(chunk.extents));
      if (!seen.has(chunk.digest)) storedBytes += totalBytes(chunk.extents);
      seen.add(chunk.digest);
    }
    assert.ok(layersOf(snapshot, 'memory').length <= 12);
  }
  assert.ok(storedBytes < 8 * 150 * 8 * PAGE, `${storedBytes / (150 * 8 * PAGE)} times what changed`);
  await model.assertRestores(model.snapshot);
});

test('an upload reads and sends only the new chunks, and a rollback downloads only those that its host lacks', async (t) => {
  const model = await Model.make(t);
  model.write(0, PAGES);
  const [first, bytes] = [await model.capture(), Buffer.from(model.bytes)];
  await upload(first, model.store);
  model.write(7, 1);
  const second = await model.capture();
  const [get, put] = ['get', 'put'].map((name) => t.mock.method(model.store, name).mock);
  await upload(second, model.store, { previous: first.manifest, isAwaited: true });
  // The page is one chunk for both parts. The others are the devices and the manifest.
  assert.deepEqual([get.callCount(), put.callCount()], [2, 3]);

  await model.cache.removeUnless(first.digest, () => false);
  get.resetCalls();
  await model.assertRestores(await model.cache.get(first.digest, model.store), bytes);
  assert.equal(get.callCount(), 2, 'the manifest and the devices');
});

test("a VM's sleep mends a chunk that it shares with its last snapshot, and that the store has lost", async (t) => {
  const model = await Model.make(t);
  model.write(0, 600);
  const first = await model.capture();
  await upload(first, model.store);
  await model.store.delete(chunkKey(first.manifest.parts.memory.chunks[0].digest));
  model.write(900, 1);
  const second = await model.capture();
  await upload(second, model.store, { previous: first.manifest });
  await model.assertRestores(await (await model.emptyCache('other')).get(second.digest, model.store));
});

test('a snapshot of format 1 is the baseline of a later one, which shares its chunks', async (t) => {
  const model = await Model.make(t);
  model.write(0, 1024);
  const first = (model.snapshot = await model.cache.add(async (folder) => {
    for (const name of [...PARTS, 'devices']) await writeFile(join(folder, name), model.bytes);
    return sealFiles(folder, METADATA, { devices: [], memory: model.written, disk: model.written });
  }));
  model.written = [];
  model.write(3, 1);
  const { manifest } = await model.capture();
  assert.deepEqual([first.manifest.format, manifest.format], [1, 2]);
  const [changed, same] = first.manifest.parts.disk.chunks;
  assert.deepEqual(manifest.parts.disk.chunks.slice(0, 2), [
    { ...changed, outdated: [[3 * PAGE, PAGE]] },
    same,
  ]);
  await model.assertRestores(model.snapshot);
});

async function overwrite(file, offset) {
  const handle = await open(file, 'r+');
  await handle.write('damage', offset).finally(() => handle.close());
}

test('a snapshot that passes its check does not vouch for a damaged part of a layer that only another uses', async (t) => {
  const model = await Model.make(t);
  model.write(0, 1024);
  const first = await model.capture();
  model.free(0, 512);
  const second = await model.capture();
  await overwrite(layersOf(first, 'disk')[0].file, 0);
  await model.assertRestores(await model.cache.get(second.digest, undefined));
  await assert.rejects(model.cache.get(first.digest, undefined), { code: 'snapshot_damaged' });
});

test('damage that leaves no trace on its file gets no new digest, and is then found by every wake', async (t) => {
  const model = await Model.make(t);
  model.write(0, 100);
  const first = await model.capture();
  const [{ file }] = layersOf(first, 'disk');
  await overwrite(file, 99 * PAGE);
  await stamp(file);
  const { mtimeMs } = await stat(file);
  model.write(0, 80);
  await assert.rejects(model.capture(), { code: 'snapshot_damaged' });
  assert.notEqual((await stat(file)).mtimeMs, mtimeMs);
  await assert.rejects(model.cache.get(first.digest, undefined), { code: 'snapshot_damaged' });
});
