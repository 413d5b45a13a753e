import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { test } from 'node:test';
import { torporIn } from '../support/cli.js';
import { folderFor } from '../support/folders.js';

const example = (name) => fileURLToPath(new URL(`../../examples/${name}`, import.meta.url));
const tried = async (t, command, input) => torporIn(await folderFor(t), ['try', '--', ...command], { input });

test('torpor-each runs a command for each line, whatever the line ends', async (t) => {
  const { stdout, exitCode } = await tried(
    t,
    ['torpor-each', 'tr', 'a-z', 'A-Z'],
    '\ufeffone\r\n//two\nthree',
  );
  assert.deepEqual([stdout, exitCode], ['ONE\n/TWO\nTHREE', 0]);
});

for (const command of [
  ['python3', example('approval.py')],
  [process.execPath, example('approval.mjs')],
]) {
  test(`the example ${command[1].split('/').at(-1)} asks, waits and acts`, async (t) => {
    const { stdout, stderr, exitCode } = await tried(
      t,
      command,
      'lunch\n/sleep\n/signal approve/lunch true\nyacht\n/signal approve/yacht false\n',
    );
    assert.equal(exitCode, 0, stderr);
    assert.match(stdout, /^Ordered lunch, as [0-9a-f]{32}\nNot ordered: yacht$/);
    assert.match(stderr, /\[outbox\] May I order lunch\?/);
  });
}

test('an agent that cannot start, and a wait that the input leaves open, each fail by name', async (t) => {
  const typo = await tried(t, ['pyhton3'], 'hello\n');
  assert.equal(typo.exitCode, 1);
  assert.match(typo.stderr, /cannot run pyhton3/);
  const open = await tried(t, ['python3', example('approval.py')], 'lunch\n');
  assert.equal(open.exitCode, 1);
  assert.match(open.stderr, /waits for "approve\/lunch". Add a \/signal line/);
});
