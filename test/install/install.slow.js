// `npm run test:install`. It installs what is committed, and may compile better-sqlite3 several times.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { folderFor } from '../support/folders.js';

const ROOT = join(import.meta.dirname, '../..');

const SOURCES = {
  'npm pack': async (folder) => {
    const { stdout } = await execa('npm', ['pack', '--silent', '--pack-destination', folder], { cwd: ROOT });
    return join(folder, stdout.split('\n').at(-1));
  },
  'a git URL': () => `git+file://${ROOT}`,
};

for (const [name, source] of Object.entries(SOURCES)) {
  test(`installed from ${name}, the demo runs and the client imports`, async (t) => {
    const cwd = await folderFor(t);
    await writeFile(join(cwd, 'package.json'), '{ "private": true }');
    await execa('npm', ['install', await source(cwd)], { cwd, env: { JOBS: 'max', CFLAGS: '-O0' } });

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
