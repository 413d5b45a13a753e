import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { test } from 'node:test';
import { torporIn } from '../../../support/cli.js';
import { folderFor } from '../../../support/folders.js';

const example = (name) => fileURLToPath(new URL(`../../../../examples/${name}`, import.meta.url));
const tried = async (t, command, input) => torporIn(await folderFor(t), ['try', '--', ...command], { input });

test('torpor-each runs a command for each line, whatever the line ends', async (t) => {
  const { stdout, exitCode } = await tried(
    t,
    ['torpor-each', 'tr', 'a-z', 'A-Z'],
    '\ufeffone\r\n//two\nthree',
  );
  assert.deepEqual([stdout, exitCode], ['ONE\n/TWO\nTHREE', 0]);
});

test('a single argument with a space is a line for the shell', async (t) => {
  assert.equal((await tried(t, ['cd / && torpor-each pwd'], 'hello\n')).stdout, '/');
});

test('the Node library refuses an option that it does not know', async (t) => {
  const agent = `require('torpor/agent').serve((message) => Promise.all(
    [message.wait('a', { timeoutMs: 1 }), message.effect('a', () => 1, { scop: 1 })].map((call) => call.catch(String))))`;
  const { stdout } = await tried(t, [process.execPath, '-e', agent], 'hello\n');
  assert.match(stdout, /wait\(\) has no option .*timeoutMs.*effect\(\) has no option .*scop/);
});

test('input is read as UTF-8, and anything else is refused', async (t) => {
  const input = Buffer.concat([Buffer.from('café\n/sleep\n'), Buffer.from('café\n', 'latin1')]);
  const { stdout, stderr } = await tried(t, ['torpor-each', 'cat'], input);
  assert.equal(stdout, 'café');
  assert.match(stderr, /The input is not UTF-8/);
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
