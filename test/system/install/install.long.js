// The install from a git URL takes what is committed.
import assert from 'node:assert/strict';
import { cp, symlink, writeFile } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { folderFor } from '../../support/folders.js';
import { withPrebuiltSqlite } from '../../support/sqlite-binary.js';

const ROOT = join(import.meta.dirname, '../../..');

/** `npm pack` builds dist/ anew, which must not happen under the other tests. */
async function copyOfClone(folder) {
  const copy = join(folder, 'clone');
  const isSource = (path) => !['.git', 'dist', 'node_modules'].includes(relative(ROOT, path));
  await cp(ROOT, copy, { recursive: true, filter: isSource });
  await symlink(join(ROOT, 'node_modules'), join(copy, 'node_modules'));
  return copy;
}

const SOURCES = {
  'npm pack': async (folder) => {
    const { stdout } = await execa('npm', ['pack', '--silent', '--pack-destination', folder], {
      cwd: await copyOfClone(folder),
    });
    return join(folder, stdout.split('\n').at(-1));
  },
  'a git URL': () => `git+file://${ROOT}`,
};

for (const [name, source] of Object.entries(SOURCES)) {
  test(`installed from ${name}, the demo runs and the client imports`, async (t) => {
    const cwd = await folderFor(t);
    await writeFile(join(cwd, 'package.json'), '{ "private": true }');
    const scratch = await folderFor(t);
    const env = await withPrebuiltSqlite(scratch);
    await execa('npm', ['install', '--prefer-offline', await source(scratch)], { cwd, env });

    const { replies } = JSON.parse(
      (await execa(join(cwd, 'node_modules/.bin/torpor'), ['demo', '--json'], { cwd })).stdout,
    );
    assert.deepEqual(
      replies.map(({ text }) => Number(/message (\d)/.exec(text)[1])),
      [1, 2, 3, 4, 4, 4],
    );
    const script = "console.log(Object.keys(await import('torpor')).join())";
    assert.equal(
      (await execa(process.execPath, ['--input-type=module', '-e', script], { cwd })).stdout,
      'CommandExitError,MergeConflictError,TorporError,connect,loopJudge,modelJudge',
    );
  });
}
