import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { isSame, spoolFile, touchedPaths } from '#dist/src/client/branching/merge/side.js';
import { threeWay } from '#dist/src/client/branching/merge/three-way.js';
import { folderFor } from '../../../../support/folders.js';

const DIR = null;

/** Each side is `{ path: text }`. Gives the parent's new folder, or the conflicts. */
async function merged(t, sides, resolve = undefined) {
  const spool = await folderFor(t);
  const versionOf = ([path, text]) => {
    if (text === DIR) return [path, { path, type: 'dir', mode: 0o755, target: '' }];
    const content = { file: spoolFile(spool), digest: createHash('sha256').update(text).digest('hex') };
    writeFileSync(content.file, text, 'latin1');
    return [
      path,
      { path, type: 'file', mode: 0o644, target: '', size: text.length, changedNs: content.digest, content },
    ];
  };
  const [base, parent, branch] = sides.map((side) => new Map(Object.entries(side).map(versionOf)));
  const paths = touchedPaths(base, branch).filter((path) => !isSame(base.get(path), branch.get(path)));
  try {
    const after = [
      ...new Map([...parent, ...(await threeWay({ base, parent, branch, paths }, spool, resolve))]),
    ];
    return Object.fromEntries(
      after
        .filter(([, kept]) => kept)
        .map(([path, { content }]) => [path, content ? readFileSync(content.file, 'latin1') : DIR]),
    );
  } catch (error) {
    if (!error.conflicts) throw error;
    return error.conflicts.map(({ kind, path }) => `${kind} ${path}`);
  }
}

const folder = { d: DIR, 'd/a': 'a' };
for (const [what, base, parent, branch, expected, resolution] of [
  ['both make the same change', { a: '1' }, { a: '2' }, { a: '2' }, { a: '2' }],
  [
    'line endings, other encodings and a missing last newline stay',
    { a: 'a\r\n\xe9\r\nconstructor' },
    { a: 'A\r\n\xe9\r\nconstructor' },
    { a: 'a\r\n\xe9\r\nz' },
    { a: 'A\r\n\xe9\r\nz' },
  ],
  ['both add a file of one name', {}, { a: '1' }, { a: '2' }, ['content a']],
  [
    'both change a binary file',
    { a: '\0\n1\n2\n3' },
    { a: '\0\0\n1\n2\n3' },
    { a: '\0\n1\n2\n4' },
    ['content a'],
  ],
  [
    'one changes what the other deletes',
    { a: '1', b: '1' },
    { a: '2' },
    { b: '2' },
    ['deleted a', 'deleted b'],
  ],
  [
    'the branch deletes a folder in which the parent changed a file',
    folder,
    { d: DIR, 'd/a': 'b' },
    {},
    ['deleted d/a'],
  ],
  [
    'the branch adds to a folder that the parent deleted',
    folder,
    {},
    { ...folder, 'd/b': 'b' },
    { d: DIR, 'd/b': 'b' },
  ],
  ['the branch makes a file of a folder', folder, folder, { d: 'f' }, { d: 'f' }],
  ['it does so while the parent adds to it', folder, { ...folder, 'd/b': 'b' }, { d: 'f' }, ['type d']],
  ['that is settled for the branch', folder, { ...folder, 'd/b': 'b' }, { d: 'f' }, { d: 'f' }, 'branch'],
  [
    'the parent makes a file of a folder that the branch works in',
    folder,
    { d: 'f' },
    { d: DIR, 'd/a': 'b' },
    ['type d'],
  ],
  [
    'that too is settled for the branch',
    folder,
    { d: 'f' },
    { ...folder, 'd/b': 'b' },
    { ...folder, 'd/b': 'b' },
    'branch',
  ],
  ['or for the parent', folder, { d: 'f' }, { d: DIR, 'd/a': 'b' }, { d: 'f' }, 'parent'],
  ['the branch makes a folder of a file that the parent deleted', { d: 'f' }, {}, folder, folder],
  ['a resolver writes the file', { a: '1' }, {}, { a: '2' }, { a: '3' }, { content: '3' }],
]) {
  test(`a merge is right when ${what}`, async (t) => {
    assert.deepEqual(await merged(t, [base, parent, branch], () => resolution), expected);
  });
}

test('markers are not offered for a text whose bytes a string would lose', async (t) => {
  const sides = ['1', '2', '3'].map((line) => ({ a: `\xe9\n${line}\n` }));
  assert.deepEqual(await merged(t, sides, ({ marked }) => marked && { content: marked }), ['content a']);
});
