import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { copy, stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { ChangeWriter } from '#dist/hosts/snapshots/extents/change-writer.js';
import { toMoves } from '#dist/hosts/snapshots/extents/layers.js';
import { folderFor } from '../../../support/folders.js';

after(stopBulkThreads);

const pages = (...fills) => Buffer.concat(fills.map((fill) => Buffer.alloc(4096, fill)));

test('only pages that changed are written, even to zeros, and those that are as in the template again are noted', async (t) => {
  const folder = await folderFor(t);
  const [from, file, base, layer] = ['from', 'file', 'base', 'layer'].map((name) => join(folder, name));
  await Promise.all([
    writeFile(base, pages(1, 2, 3, 4, 5)),
    writeFile(layer, pages(8, 9)),
    writeFile(from, pages(1, 0, 8, 4, 6)),
  ]);
  const previous = [{ file: layer, moves: [[0, 2 * 4096, 2 * 4096]] }];
  const writer = new ChangeWriter({ file, base, previous, isPacked: true });
  await writer.add(from, toMoves([[0, 5 * 4096]]));
  const moves = [
    [0, 4096, 4096],
    [4096, 4 * 4096, 4096],
  ];
  assert.deepEqual(writer.changes, { file, moves, reverted: [[3 * 4096, 4096]] });
  assert.ok(pages(0, 6).equals(await readFile(file)));
});

test("a thread's error keeps its code", async () => {
  await assert.rejects(copy('/dev/zero', '/dev/full', [[0, 0, 4096]]), { code: 'ENOSPC' });
});

test('a stop lets a thread that is still starting finish its task, and then fails the caller', async (t) => {
  const folder = await folderFor(t);
  const [from, to] = ['from', 'to'].map((name) => join(folder, name));
  await writeFile(from, pages(5));
  await stopBulkThreads();
  const refused = assert.rejects(copy(from, to, [[0, 0, 4096]]), /were stopped/);
  await stopBulkThreads();
  assert.deepEqual(await readFile(to), pages(5));
  await refused;
});
