import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { DetachedProcess } from '#dist/hosts/programs/detached-process.js';
import { markOf } from '#dist/hosts/drivers/vmm-process.js';
import { Watchdog } from '#dist/hosts/drivers/watchdog/watchdog.js';
import { newToken } from '#dist/hosts/worker/machines/guest.js';
import { until } from '../../support/until.js';

/** A process with a VMM's mark. */
function standIn(t) {
  const token = newToken();
  const child = spawn('sleep', ['600'], { argv0: markOf(token), stdio: 'ignore' });
  t.after(() => child.kill('SIGKILL'));
  const isPaused = async () => /^State:\s+T/m.test(await readFile(`/proc/${child.pid}/status`, 'utf8'));
  return {
    token,
    isPaused,
    becomes: (paused) =>
      until(`it is ${paused ? 'paused' : 'running'}`, async () => (await isPaused()) === paused),
  };
}

async function start(t, hostId, inherited) {
  const watchdog = new Watchdog(hostId);
  t.after(() => watchdog.close());
  await watchdog.start(inherited);
  return watchdog;
}

test('a machine runs only under the lease, also when the watchdog is killed and comes back', async (t) => {
  const [hostId, machine, unguarded] = [newToken(), standIn(t), standIn(t)];
  const watchdog = await start(t, hostId, []);
  watchdog.beginRenewal(200)();
  watchdog.guard(machine.token);
  await machine.becomes(true);
  assert.equal(await unguarded.isPaused(), false);

  for (const own of await DetachedProcess.findAll(`torpor-watchdog-${hostId}`)) await own.kill();
  watchdog.beginRenewal(600_000)();
  await machine.becomes(false);
});

test("an earlier worker's machine stays paused under a new lease, until it is guarded", async (t) => {
  const [adopted, taken] = [standIn(t), standIn(t)];
  const watchdog = await start(t, newToken(), [adopted.token, taken.token]);
  watchdog.beginRenewal(600_000)();
  for (const machine of [adopted, taken]) await machine.becomes(true);
  watchdog.guard(adopted.token);
  await adopted.becomes(false);
  assert.equal(await taken.isPaused(), true);
});
