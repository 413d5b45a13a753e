import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { mkdtemp, open, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after } from 'node:test';
import fc from 'fast-check';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { union } from '#dist/hosts/snapshots/extents/extents.js';
import { createSparse } from '#dist/hosts/snapshots/extents/files.js';
import { DirectoryStore } from '#dist/hosts/snapshots/stores/directory-store.js';
import { readLocal, verify } from '#dist/hosts/snapshots/cache/local.js';
import { sealFiles } from '#dist/hosts/snapshots/cache/seal.js';
import { chunksOf, decodeManifest } from '#dist/hosts/snapshots/format/manifest.js';
import { download } from '#dist/hosts/snapshots/stores/download.js';
import { upload } from '#dist/hosts/snapshots/stores/upload.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { outcomeOf, property } from '../../support/property.js';
import { DESCRIPTION } from './captures.js';

const extentsOf = (part) => union(part.chunks.flatMap((chunk) => chunk.extents));
const MIB = 1024 * 1024;
const root = await makeFolder();
after(() => stopBulkThreads().then(() => removeFolder(root)));

const digestOf = (bytes) => createHash('sha256').update(bytes).digest('hex');
const decode = (bytes) => decodeManifest(digestOf(bytes), bytes);
const encode = (value) => Buffer.from(JSON.stringify(value));

const digest = fc.nat().map((number) => digestOf(String(number)));
/** Each pair of distinct edges is an extent, so none touches the next. */
const extentsFrom = (edge, minLength = 0) =>
  fc
    .uniqueArray(edge, { minLength, maxLength: 8 })
    .map((edges) =>
      edges
        .sort((a, b) => a - b)
        .flatMap((end, at) => (at % 2 ? [[edges[at - 1], end - edges[at - 1]]] : [])),
    );
const part = extentsFrom(fc.maxSafeNat()).chain((all) =>
  fc
    .tuple(...all.map((extent) => digest.map((digest) => ({ digest, extents: [extent] }))))
    .map((chunks) => ({ bytes: Number.MAX_SAFE_INTEGER, chunks })),
);
const manifest = fc
  .record({
    base: fc.option(digest),
    parts: fc.record(
      { devices: part, memory: part, disk: part, root: part },
      { requiredKeys: ['devices', 'memory', 'disk'] },
    ),
  })
  .map((fields) =>
    JSON.parse(
      encode({
        format: 1,
        createdAt: '2030-01-01T00:00:00.000Z',
        compression: 'brotli',
        ...DESCRIPTION,
        ...fields,
      }),
    ),
  );

/** Every object and array in `value`, with each of its keys. */
const slotsOf = (value) =>
  value instanceof Object ? Object.keys(value).flatMap((key) => [[value, key], ...slotsOf(value[key])]) : [];
const index = fc.noBias(fc.nat());

property(
  'a manifest is read whole, with any field that a later release adds, but an unknown part is refused',
  [manifest, index, fc.jsonValue()],
  (given, at, later) => {
    const written = structuredClone(given);
    const objects = slotsOf(written)
      .map(([holder]) => holder)
      .filter((holder) => !Array.isArray(holder));
    const holder = objects[at % objects.length];
    holder.later = later;
    if (holder === written.parts)
      return assert.throws(() => decode(encode(written)), /unknown field "later"/);
    const read = decode(encode(written));
    assert.deepEqual(encode(read), encode(written));
    assert.deepEqual(
      chunksOf(read).map((chunk) => chunk.digest),
      Object.values(given.parts).flatMap(({ chunks }) => chunks.map((chunk) => chunk.digest)),
    );
  },
);

property('a manifest with one bit changed is named as damaged', [manifest, index], (given, bit) => {
  const bytes = encode(given);
  const name = digestOf(bytes);
  bytes[(bit >> 3) % bytes.length] ^= 1 << (bit & 7);
  assert.throws(() => decodeManifest(name, bytes), { code: 'snapshot_damaged' });
});

const wrong = fc.oneof(
  fc.jsonValue({ maxDepth: 1 }),
  fc.constantFrom(undefined, -1, 0, 0.5, 2, { toString: 0 }),
);
property(
  'a manifest with any value in any place is refused, or has only sound extents',
  [manifest, index, wrong],
  (given, at, value) => {
    const written = structuredClone(given);
    const slots = slotsOf(written);
    const [holder, key] = at % 10 === 0 ? slots[0] : slots[at % slots.length];
    holder[key] = value;
    const { value: read, error } = outcomeOf(() => decode(encode(written)));
    if (error) return assert.match(error.code, /^(snapshot_damaged|incompatible)$/);
    for (const [offset, length] of Object.values(read.parts).flatMap(extentsOf))
      assert.ok(Number.isInteger(offset) && offset >= 0 && Number.isInteger(length) && length > 0);
  },
);

const FILE_BYTES = 4 * MIB + 100;
const PATTERN = Buffer.alloc(FILE_BYTES, Buffer.from(Array.from({ length: 251 }, (_, at) => at + 1)));
/** Chunks are cut every 2 MiB, and those of memory that are under 512 KiB are joined. */
const edge = fc
  .tuple(fc.constantFrom(0, MIB / 2, 2 * MIB, 4 * MIB), fc.integer({ min: -100, max: 100 }))
  .map(([near, by]) => Math.abs(near + by));

property(
  'a snapshot comes back from a store with exactly the bytes of its extents, and a change to one is found',
  [fc.constantFrom('memory', 'disk'), extentsFrom(edge, 2), index],
  async (name, extents, at) => {
    const folder = await mkdtemp(join(root, 'run-'));
    const [from, to] = [await mkdtemp(join(folder, 'from-')), await mkdtemp(join(folder, 'to-'))];
    for (const each of ['devices', 'memory', 'disk']) await createSparse(join(from, each), 0);
    await writeFile(join(from, name), PATTERN);
    const sealed = await sealFiles(
      from,
      { ...DESCRIPTION, base: null },
      { devices: [], memory: [], disk: [], [name]: extents },
    );
    assert.deepEqual(await readLocal(from, sealed.digest), sealed);
    assert.deepEqual(extentsOf(sealed.manifest.parts[name]), extents);

    const store = await DirectoryStore.open(join(folder, 'store'));
    await upload(sealed, store, { isAwaited: true });
    const copy = await download(sealed.digest, store, to);
    const expected = Buffer.alloc(FILE_BYTES);
    for (const [offset, length] of extents) PATTERN.copy(expected, offset, offset, offset + length);
    assert.ok(expected.equals(await readFile(join(to, name))));

    await verify(copy);
    const [offset, length] = extents[at % extents.length];
    const file = await open(join(to, name), 'r+');
    await file.write('\0', offset + (at % length)).finally(() => file.close());
    await assert.rejects(verify(copy), { code: 'snapshot_damaged' });
    await rm(folder, { recursive: true });
  },
  { cost: 25 },
);
