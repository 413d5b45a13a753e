import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after } from 'node:test';
import fc from 'fast-check';
import { mergeText } from '#dist/src/client/branching/merge/merge-text.js';
import { isSame, touchedPaths } from '#dist/src/client/branching/merge/side.js';
import { threeWay } from '#dist/src/client/branching/merge/three-way.js';
import { makeFolder, removeFolder } from '../../../../support/folders.js';
import { property, textOf } from '../../../../support/property.js';

const spool = await makeFolder();
after(() => removeFolder(spool));

function mergedText(...sides) {
  const { merged, isClean } = mergeText(...sides.map((side) => Buffer.from(side, 'latin1')));
  return { text: merged.toString('latin1'), isClean };
}
const text = textOf(['a\n', 'a\n', 'b\n', 'c\n', '\n', '\r\n', '\xe9', '__proto__\n', 'constructor']);

property(
  'a text that one side changed, or both alike, is taken byte for byte',
  [text, text],
  (base, changed) => {
    for (const sides of [
      [base, changed],
      [changed, base],
      [changed, changed],
    ])
      assert.deepEqual(mergedText(base, ...sides), { text: changed, isClean: true });
  },
);

property(
  'a merge of texts is the same from either side, and makes up no line',
  [text, text, text],
  (base, one, other) => {
    const [there, back] = [mergedText(base, one, other), mergedText(base, other, one)];
    assert.equal(there.isClean, back.isClean);
    if (there.isClean) assert.equal(there.text, back.text);
    const known = new Set([
      ...`${one}\n${other}\n`.split('\n'),
      '<<<<<<< parent',
      '=======',
      '>>>>>>> branch',
    ]);
    for (const line of there.text.split('\n')) assert.ok(known.has(line), line);
  },
);

const lineCount = fc.nat(2);
property(
  'edits with an untouched line between them are all kept, and only different edits of one place conflict',
  [
    fc.array(fc.tuple(lineCount, fc.option(lineCount, { freq: 2 }), fc.option(lineCount, { freq: 2 })), {
      maxLength: 5,
    }),
  ],
  (places) => {
    const lines = (word, place, count) =>
      Array.from({ length: count }, (_, at) => `${word} ${place}.${at}\n`).join('');
    const versions = places.map(([old, ours, theirs], place) => {
      const base = lines('base', place, old);
      const edited = (word, count) => (count === null ? base : lines(word, place, count));
      return [base, edited('ours', ours), edited('theirs', theirs)];
    });
    const whole = (pick) => versions.map((sides, place) => `${pick(sides)}kept ${place}\n`).join('');
    const expected = whole(([base, ours, theirs]) => {
      if (ours === base || ours === theirs) return theirs;
      return theirs === base ? ours : `<<<<<<< parent\n${ours}=======\n${theirs}>>>>>>> branch\n`;
    });
    assert.deepEqual(mergedText(...[0, 1, 2].map((side) => whole((sides) => sides[side]))), {
      text: expected,
      isClean: !expected.includes('<'),
    });
  },
);

// A tree is `{ path: leaf }`. A leaf is a folder, a link, or a file of one line, of which two edits always conflict.
const DIR = 'dir';
/** "a-b" sorts between "a" and what is in it. */
const path = fc.constantFrom('a', 'a-b', 'b', 'a/a', 'a/b', 'a/a/a', 'a/a/b', 'b/a');
const edits = fc.array(
  fc.tuple(path, fc.constantFrom(undefined, DIR, 'file 1', 'file 2', 'file 3', 'link 1', 'link 2')),
  { maxLength: 4 },
);
const foldersOf = (inner) => [...inner.matchAll(/\//g)].map(({ index }) => inner.slice(0, index));

function edited(before, changes) {
  const tree = { ...before };
  for (const [at, leaf] of changes) {
    for (const inner of Object.keys(tree)) if (inner === at || inner.startsWith(`${at}/`)) delete tree[inner];
    if (leaf) for (const folder of foldersOf(at)) tree[folder] = DIR;
    if (leaf) tree[at] = leaf;
  }
  return tree;
}
const trees = fc.tuple(edits, edits, edits).map(([first, ours, theirs]) => {
  const base = edited({}, first);
  return [base, edited(base, ours), edited(base, theirs)];
});

const contents = new Map(
  ['file 1', 'file 2', 'file 3'].map((leaf) => {
    writeFileSync(join(spool, leaf), leaf);
    return [leaf, { file: join(spool, leaf), digest: createHash('sha256').update(leaf).digest('hex') }];
  }),
);
function versionOf([path, leaf]) {
  if (leaf === DIR) return [path, { path, type: 'dir', mode: 0o755, target: '' }];
  if (!contents.has(leaf)) return [path, { path, type: 'symlink', mode: 0o777, target: leaf }];
  return [
    path,
    { path, type: 'file', mode: 0o644, target: '', size: 6, changedNs: leaf, content: contents.get(leaf) },
  ];
}

/** Gives the parent's new tree, or undefined for a conflict. */
async function merged(sides, resolve = undefined) {
  const [base, parent, branch] = sides.map((side) => new Map(Object.entries(side).map(versionOf)));
  const paths = touchedPaths(base, branch).filter((at) => !isSame(base.get(at), branch.get(at)));
  const changes = await threeWay({ base, parent, branch, paths }, spool, resolve).catch((error) => {
    if (!error.conflicts) throw error;
  });
  if (!changes) return undefined;
  const kept = [...new Map([...parent, ...changes])].filter(([, version]) => version);
  const tree = Object.fromEntries(
    kept.map(([at, { content, target }]) => [
      at,
      content ? readFileSync(content.file, 'utf8') : target || DIR,
    ]),
  );
  for (const folder of Object.keys(tree).flatMap(foldersOf)) assert.equal(tree[folder], DIR, folder);
  return tree;
}
const filesOf = (tree) => Object.fromEntries(Object.entries(tree).filter(([, leaf]) => leaf !== DIR));

property(
  'a tree that one side changed, or both alike, is taken as it is',
  [trees],
  async ([base, changed]) => {
    for (const sides of [
      [base, changed],
      [changed, base],
      [changed, changed],
    ])
      assert.deepEqual(await merged([base, ...sides]), changed);
  },
);

property(
  'each file is that of the side that changed it, and there is a conflict only if both changed one place',
  [trees],
  async (sides) => {
    const [base, parent, branch] = sides;
    const [old, ours, theirs] = sides.map(filesOf);
    const files = Object.keys({ ...old, ...ours, ...theirs });
    const tree = await merged(sides);
    if (tree) {
      const expected = files.map((at) => [at, ours[at] === old[at] ? theirs[at] : ours[at]]);
      assert.deepEqual(filesOf(tree), Object.fromEntries(expected.filter(([, leaf]) => leaf)));
      assert.deepEqual(
        files.filter((at) => new Set([old[at], ours[at], theirs[at]]).size === 3),
        [],
      );
      assert.deepEqual(await merged([base, tree, branch]), tree, 'merging it again changes nothing');
      return;
    }
    const changed = (side) => Object.keys({ ...base, ...side }).filter((at) => side[at] !== base[at]);
    const meets = (one, other) =>
      changed(one).some((at) => changed(other).some((it) => `${it}/`.startsWith(`${at}/`)));
    assert.ok(meets(parent, branch) || meets(branch, parent));
  },
  { cost: 0.5 },
);

property(
  'a resolver that always picks one side settles every conflict, and that side loses no file that it wrote',
  [trees, fc.constantFrom('parent', 'branch')],
  async (sides, winner) => {
    const tree = await merged(sides, () => winner);
    assert.ok(tree);
    for (const [at, leaf] of Object.entries(filesOf(sides[winner === 'parent' ? 1 : 2])))
      if (leaf !== sides[0][at]) assert.equal(tree[at], leaf, at);
  },
  { cost: 0.5 },
);
