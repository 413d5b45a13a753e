// Both clients work a merge out by themselves, so they must agree on random folders.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { touchedPaths } from '#dist/src/client/branching/merge/side.js';
import { threeWay } from '#dist/src/client/branching/merge/three-way.js';
import { runPython } from '../../scripts/python.js';
import { folderFor } from '../support/folders.js';

const PATHS = ['a', 'a/a', 'a/a/a', 'a/b', 'a.b', 'b', 'b/a'];
const TEXTS = ['1\n2\n3\n', 'x\n2\n3\n', '1\n2\ny', 'z\n2\n3\n', '\0'];
const KINDS = [null, 'dir', 'dir', 'dir', 'symlink', ...TEXTS];
const Entry = fc.record({ kind: fc.constantFrom(...KINDS), mode: fc.constantFrom(0o644, 0o644, 0o755) });
const entries = (entry) => fc.tuple(...PATHS.map(() => entry));
const Edits = entries(fc.option(Entry, { freq: 2 }));
const Scenario = fc.tuple(
  entries(Entry),
  Edits,
  Edits,
  fc.constantFrom(null, 'parent', 'branch', { content: 'new' }),
);

/** A file's change time stands for its kind and mode, so one that was not edited counts as untouched. */
function sideOf(folder, base, edits = []) {
  const side = new Map();
  for (const [index, path] of PATHS.entries()) {
    const { kind, mode } = edits[index] ?? base[index];
    if (kind === null || (path.includes('/') && side.get(path.replace(/\/[^/]*$/, ''))?.type !== 'dir'))
      continue;
    const type = TEXTS.includes(kind) ? 'file' : kind;
    const digest = createHash('sha256').update(kind).digest('hex');
    const content = type === 'file' ? { digest, file: join(folder, digest) } : undefined;
    if (content) writeFileSync(content.file, kind);
    side.set(path, {
      path,
      type,
      mode,
      size: 0,
      changedNs: KINDS.indexOf(kind),
      target: type === 'symlink' ? 'x' : '',
      content,
    });
  }
  return side;
}

async function outcomeOf(folder, { sides: [base, parent, branch], answer }) {
  const describe = ({ type, mode, content, target }) => [
    type,
    mode,
    content ? readFileSync(content.file, 'utf8') : target,
  ];
  try {
    const result = await threeWay(
      { base, parent, branch, paths: touchedPaths(base, branch) },
      folder,
      () => answer,
    );
    return Object.fromEntries(
      [...result].map(([path, version]) => [path, version ? describe(version) : null]),
    );
  } catch (error) {
    return error.conflicts.map(({ path, kind, marked = null }) => [path, kind, marked]);
  }
}

test('Python merges random folders as TypeScript does', async (t) => {
  const folder = await folderFor(t);
  const scenarios = fc.sample(Scenario, { seed: 1, numRuns: 1000 }).map(([base, ours, theirs, answer]) => ({
    sides: [undefined, ours, theirs].map((edits) => sideOf(folder, base, edits)),
    answer,
  }));
  const input = JSON.stringify(scenarios, (_, value) =>
    value instanceof Map ? Object.fromEntries(value) : value,
  );
  const outcomes = JSON.parse(
    (await runPython(['test/clients/support/three_way.py', folder], { input })).stdout,
  );
  assert.ok(outcomes.some(Array.isArray) && !outcomes.every(Array.isArray));
  for (const [index, scenario] of scenarios.entries())
    assert.deepEqual(outcomes[index], await outcomeOf(folder, scenario), `scenario ${index}`);
});
