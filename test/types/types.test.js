// Compiles the TypeScript files in this folder, which use the SDK as a user would. They are never run.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { execa } from 'execa';

test('the SDK has the types that the files in test/types expect', async () => {
  const options = { preferLocal: true, localDir: import.meta.dirname, all: true, reject: false };
  const { all, exitCode } = await execa('tsc', ['--project', import.meta.dirname], options);
  assert.equal(all, '');
  assert.equal(exitCode, 0);
});
