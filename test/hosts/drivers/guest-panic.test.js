import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Duplex, PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { withBootedGuest } from '#dist/hosts/worker/templates/boot.js';
import { passesDespiteEmulator } from './firecracker/emulator-fault.js';
import { folderFor } from '../../support/folders.js';

/** The end of a guest's console, from Firecracker in the emulated KVM host. */
const PANIC = await readFile(new URL('../../fixtures/entry-stack-panic.txt', import.meta.url), 'utf8');

test("a boot that dies has the guest's console in its error, though its channel closed first", async () => {
  const channel = new Duplex({ read() {}, write: () => channel.destroy() });
  const machine = {
    exited: once(channel, 'close').then(() => `Firecracker ended (${PANIC})`),
    connect: () => Promise.resolve(channel),
    onStall() {},
    async resume() {},
    async kill() {},
  };
  const boot = { driver: { boot: () => Promise.resolve(machine) }, signal: new AbortController().signal };
  await assert.rejects(withBootedGuest(boot, assert.fail), {
    code: 'machine_failed',
    message: /Kernel panic/,
  });
});

/** Runs a command that prints `printed` each time, and fails the first `failures` times. */
async function outcomeOf(t, printed, failures) {
  const [count, output] = [join(await folderFor(t), 'count'), new PassThrough()];
  const said = text(output);
  const script = 'echo "$1" >&2; echo >> "$0"; test "$(wc -l < "$0")" -gt "$2"';
  const passed = await passesDespiteEmulator(['sh', '-c', script, count, printed, String(failures)], output);
  output.end();
  const notes = (await said).match(/(?<=emulation of SVM.*)(Trying again|Giving up)/g) ?? [];
  return [passed, (await readFile(count)).length, notes];
}

test("the emulated KVM host says so and tries again after the emulator's fault, three times at most", async (t) => {
  assert.deepEqual(await outcomeOf(t, PANIC, 1), [true, 2, ['Trying again']]);
  assert.deepEqual(await outcomeOf(t, PANIC.slice(-600), 1), [true, 2, ['Trying again']]);
  assert.deepEqual(await outcomeOf(t, PANIC, 9), [false, 3, ['Trying again', 'Trying again', 'Giving up']]);
});

test('it does not try again after any other panic or failure', async (t) => {
  const other = PANIC.replace('error_entry', 'virtblk_done').replace(/CR2: \w+/, 'CR2: 0000000000000008');
  for (const printed of [other, 'AssertionError'])
    assert.deepEqual(await outcomeOf(t, printed, 1), [false, 1, []]);
});
