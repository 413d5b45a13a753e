// A host's cache on a small disk, with made-up snapshots.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { appendFile, readdir, readFile, rm, stat, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { isUnmodified, verify } from '#dist/hosts/snapshots/cache/local.js';
import { sealFiles } from '#dist/hosts/snapshots/cache/seal.js';
import { IMAGE_PARTS } from '#dist/hosts/snapshots/cache/shared-parts.js';
import { stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { DirectoryStore } from '#dist/hosts/snapshots/stores/directory-store.js';
import { HostDatabase } from '#dist/hosts/worker/database/host-database.js';
import { Snapshots } from '#dist/hosts/worker/snapshots/snapshots.js';
import { shapeFor } from '#dist/hosts/worker/templates/boot.js';
import { MIB } from '#dist/schemas/limits.js';
import { folderFor } from '../../support/folders.js';
import { isolate } from '../../support/isolated.js';
import { MODEL_PLATFORM } from '../../support/model-guest.js';
import { range, until } from '../../support/until.js';
import { SmallDisk } from './small-disk.js';

await isolate(import.meta.url);
after(stopBulkThreads);

const RESERVE_MIB = 256;
const DESCRIPTION = {
  base: null,
  platform: MODEL_PLATFORM,
  shape: shapeFor(1024),
  guest: { protocol: 1, kernel: '0'.repeat(64), maxMemoryMib: 1024 },
};

async function openCache(t) {
  const [disk, elsewhere] = [await SmallDisk.mount(RESERVE_MIB + 40), await folderFor(t)];
  const root = join(disk.folder, 'cache');
  const journal = new HostDatabase(join(disk.folder, 'journal.sqlite'));
  const store = await DirectoryStore.open(join(elsewhere, 'store'));
  const snapshots = await Snapshots.open(root, {
    store,
    database: journal,
    log: { warn() {} },
    limitBytes: Infinity,
  });
  t.after(async () => {
    await snapshots.close();
    journal.close();
    await disk.unmount();
  });
  await snapshots.markSpareExcept([]);

  /** It has `mib` of memory. With `image`, it is a template whose image is the files in that folder. */
  const add = async (holder, mib, image = undefined) => {
    snapshots.markInUse(holder);
    const snapshot = await snapshots.add(holder, async (folder) => {
      const own = { devices: holder, memory: Buffer.alloc(mib * MIB, holder), disk: holder };
      for (const [name, data] of Object.entries(own)) await writeFile(join(folder, name), data);
      for (const name of image ? IMAGE_PARTS : []) await symlink(join(image, name), join(folder, name));
      const contents = Object.fromEntries((await readdir(folder)).map((name) => [name, 'whole']));
      return sealFiles(folder, DESCRIPTION, contents);
    });
    await snapshots.upload(snapshot.digest);
    return snapshot;
  };
  const holders = async () => {
    const nameOf = (digest) => readFile(join(root, digest, 'devices'), 'utf8').catch(() => 'going');
    return (await Promise.all((await readdir(root)).map(nameOf))).sort().join(' ');
  };
  const untilHas = (names) => until(`the cache has only ${names}`, async () => (await holders()) === names);
  return { disk, root, journal, snapshots, add, holders, untilHas };
}

async function makeImage(t) {
  const folder = await folderFor(t);
  for (const name of IMAGE_PARTS) await writeFile(join(folder, name), randomBytes(MIB / 4));
  return folder;
}

const inodesOf = ({ folder }) =>
  Promise.all(IMAGE_PARTS.map(async (name) => (await stat(join(folder, name))).ino));

test('spare copies go, oldest first, as something else fills the disk, and those of owned VMs stay', async (t) => {
  const { disk, snapshots, add, holders, untilHas } = await openCache(t);
  await add('owned', 2);
  for (const vm of range(6).map((number) => `v${number}`)) {
    await add(vm, 2);
    snapshots.markSpare(vm);
  }
  await snapshots.markSpareExcept(['owned']);
  assert.equal(await holders(), 'owned v1 v2 v3 v4 v5 v6');

  // The 12 MiB that are spare and the 5 that are free leave room for 8.5.
  await disk.fill(RESERVE_MIB + 5);
  await untilHas('owned v3 v4 v5 v6');
  await disk.fill();
  await untilHas('owned');
});

test('a copy stays if its VM was claimed while the journal could not be written', async (t) => {
  const { disk, journal, snapshots, add, untilHas } = await openCache(t);
  for (const vm of ['claimed', 'spare']) await add(vm, 1);
  await snapshots.markSpareExcept([]);
  t.mock.method(journal, 'markInUse').mock.mockImplementationOnce(() => assert.fail('the disk is full'));
  snapshots.markInUse('claimed');
  await disk.fill(1);
  await untilHas('claimed');
});

test('a download that finds no room drops the spare copies, and succeeds', async (t) => {
  const { disk, snapshots, add, holders, untilHas } = await openCache(t);
  const { digest } = await add('wanted', 4);
  snapshots.keepOnly('wanted', []);
  await untilHas('');
  await add('spare', 4);
  await snapshots.markSpareExcept([]);
  await disk.fill(1);
  await verify(await snapshots.template('wanted', digest));
  assert.equal(await holders(), 'wanted');
});

test('templates of one image share its files, whether they are built or fetched, and those count once', async (t) => {
  const { root, journal, snapshots, add, untilHas } = await openCache(t);
  const image = await makeImage(t);
  const [first, second] = [await add('first', 1, image), await add('second', 1, image)];
  const other = await add('other', 1, await makeImage(t));
  assert.deepEqual(await inodesOf(second), await inodesOf(first));
  assert.equal(new Set([...(await inodesOf(first)), ...(await inodesOf(other))]).size, 8);
  for (const template of [first, second, other]) assert.ok(isUnmodified(template));
  await snapshots.markSpareExcept([]);
  assert.equal(Math.round(journal.cachedBytes / MIB), 3 + 2);

  snapshots.keepOnly('first', []);
  await untilHas('other second');
  await verify(second);
  assert.deepEqual(await inodesOf(await snapshots.template('first', first.digest)), await inodesOf(second));

  // Damage to a shared file does not pass to the next template.
  await appendFile(join(second.folder, 'root'), 'damage');
  await rm(join(root, first.digest), { recursive: true });
  await verify(await snapshots.template('first', first.digest));
  await verify(await snapshots.template('second', second.digest));
  assert.deepEqual(await inodesOf(second), await inodesOf(first));
});
