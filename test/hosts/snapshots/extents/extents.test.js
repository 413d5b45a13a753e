import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { copy, toMoves, stopBulkThreads } from '#dist/hosts/snapshots/extents/bulk.js';
import { byWindow, subtract, union } from '#dist/hosts/snapshots/extents/extents.js';
import { folderFor } from '../../../support/folders.js';

after(stopBulkThreads);

test('a union is sorted and joined, and leaves its inputs alone', () => {
  const first = [
    [10, 5],
    [30, 5],
  ];
  assert.deepEqual(
    union(first, [
      [0, 10],
      [12, 1],
      [33, 10],
    ]),
    [
      [0, 15],
      [30, 13],
    ],
  );
  assert.deepEqual(first, [
    [10, 5],
    [30, 5],
  ]);
});

test('a difference keeps what is not removed, wherever the cuts fall', () => {
  const kept = [
    [0, 10],
    [20, 10],
    [40, 10],
  ];
  assert.deepEqual(subtract(kept, []), kept);
  assert.deepEqual(subtract(kept, [[0, 50]]), []);
  assert.deepEqual(
    subtract(kept, [
      [2, 2],
      [8, 14],
      [32, 3],
      [49, 9],
    ]),
    [
      [0, 2],
      [4, 4],
      [22, 8],
      [40, 9],
    ],
  );
});

test('windows cut at fixed places, also beyond 4 GiB', () => {
  assert.deepEqual(
    byWindow(
      [
        [1, 2],
        [8, 14],
        [2 ** 40 + 4, 1],
      ],
      10,
    ),
    [
      [
        [1, 2],
        [8, 2],
      ],
      [[10, 10]],
      [[20, 2]],
      [[2 ** 40 + 4, 1]],
    ],
  );
});

test('a copy leaves out pages that equal the base, and keeps a page that became zeros', async (t) => {
  const folder = await folderFor(t);
  const [from, to, base] = ['from', 'to', 'base'].map((name) => join(folder, name));
  const pages = (...fills) => Buffer.concat(fills.map((fill) => Buffer.alloc(4096, fill)));
  await Promise.all([
    writeFile(base, pages(1, 2, 3, 4)),
    writeFile(from, pages(1, 0, 9, 4)),
    writeFile(to, pages(7, 7, 7, 7)),
  ]);
  assert.deepEqual(await copy(from, to, toMoves([[0, 4 * 4096]]), base), [[4096, 8192]]);
  assert.ok(pages(7, 0, 9, 7).equals(await readFile(to)));
});

test("a thread's error keeps its code", async () => {
  await assert.rejects(copy('/dev/zero', '/dev/full', [[0, 0, 4096]]), { code: 'ENOSPC' });
});
