import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { execa } from 'execa';
import { untilBlocked } from '#dist/hosts/guest/supervisor/until-blocked.js';
import { makeFolder, removeFolder } from '../../support/folders.js';

test('the wait for an agent to block ends although a process never does, or has gone', async (t) => {
  const folder = await makeFolder();
  const gone = execa('true');
  await gone;
  const spinning = execa('sh', ['-c', 'while :; do :; done'], { reject: false });
  t.after(async () => {
    spinning.kill();
    await removeFolder(folder);
  });
  const procsFile = join(folder, 'cgroup.procs');
  await assert.doesNotReject(untilBlocked(procsFile));

  await writeFile(procsFile, `${gone.pid}\n${spinning.pid}\n`);
  await untilBlocked(procsFile);
  assert.ok(existsSync(`/proc/${spinning.pid}`));
});
