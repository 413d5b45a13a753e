// What a hostile guest can send.
import assert from 'node:assert/strict';
import { mkdir, readdir, readFile, stat, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { pack } from 'tar-stream';
import { parseListing } from '#dist/src/client/workbench/listing.js';
import { unpack } from '#dist/src/client/workbench/unpack.js';
import { folderFor } from '../../../support/folders.js';

const file = (name, more = {}) => ({ name, type: 'file', ...more });
const link = (name, linkname, type = 'symlink') => ({ name, type, linkname });

async function unpackBeside(t, entriesFor) {
  const root = await folderFor(t);
  const [target, outside] = [join(root, 'target'), join(root, 'outside')];
  await Promise.all([mkdir(target), mkdir(outside)]);
  await writeFile(join(outside, 'secret'), 'kept');
  await symlink(outside, join(target, 'earlier'));
  const archive = pack();
  for (const header of entriesFor(outside))
    archive.entry(header, header.type === 'file' ? 'evil' : undefined);
  archive.finalize();
  const error = await unpack(archive, target).then(
    () => undefined,
    (thrown) => thrown,
  );
  assert.deepEqual([await readdir(root), await readdir(outside)], [['outside', 'target'], ['secret']]);
  assert.equal(await readFile(join(outside, 'secret'), 'utf8'), 'kept');
  return { error, target };
}

for (const [what, entriesFor] of Object.entries({
  'a name that climbs': () => [file('a/../../outside/secret')],
  'an absolute name': (outside) => [file(`${outside}/secret`)],
  'a file behind its own link': (outside) => [link('way', outside), file('way/secret')],
  'a folder behind a link': () => [link('up', '..'), { name: 'up/made', type: 'directory' }],
  'a file behind a link that was there': () => [file('earlier/secret')],
  'a hard link to the outside': () => [link('copy', '../outside/secret', 'link')],
  'a hard link through a link': () => [link('copy', 'earlier/secret', 'link')],
  'a hard link to a file that became a link': (outside) => [
    file('a'),
    link('a', `${outside}/secret`),
    link('b', 'a', 'link'),
  ],
  'a link in place of the target': (outside) => [link('.', outside)],
})) {
  test(`${what} is refused`, async (t) => {
    assert.equal((await unpackBeside(t, entriesFor)).error?.code, 'forbidden');
  });
}

test('a file replaces a link and is not written through it, and devices and set-id bits are dropped', async (t) => {
  const { error, target } = await unpackBeside(t, (outside) => [
    link('a', `${outside}/secret`),
    file('a', { mode: 0o6755 }),
    link('b', 'a', 'link'),
    { name: 'disk', type: 'block-device' },
  ]);
  assert.equal(error, undefined);
  assert.deepEqual(await readdir(target), ['a', 'b', 'earlier']);
  assert.deepEqual(
    [await readFile(join(target, 'b'), 'utf8'), (await stat(join(target, 'a'))).mode & 0o7000],
    ['evil', 0],
  );
});

test('a list of files that leads out of its folder is refused', () => {
  const item = (mode, path) => `${mode} 0 0 0 0 0\0${path}\0\0`;
  const [plain, folder, symbolic] = [0o100644, 0o40755, 0o120777];
  assert.equal(parseListing(item(folder, 'a') + item(plain, 'a/..b'), 2).length, 2);
  for (const text of [
    item(plain, '..'),
    item(plain, '/a'),
    item(folder, 'a') + item(folder, 'a/..'),
    item(symbolic, 'a') + item(plain, 'a/b'),
  ])
    assert.throws(() => parseListing(text, 2), { code: 'machine_failed' });
});

test('hard links count towards the most bytes', async (t) => {
  const archive = pack();
  archive.entry(file('a'), 'four');
  for (const name of ['b', 'c']) archive.entry(link(name, 'a', 'link'));
  archive.finalize();
  await assert.rejects(unpack(archive, await folderFor(t), 10), { code: 'too_large' });
});
