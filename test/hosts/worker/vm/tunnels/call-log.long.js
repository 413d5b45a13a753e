// What the events say about files and commands in a real VM, on a host that records calls and on one that does not.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { torporIn } from '../../../../support/cli.js';
import { TestHost } from '../../../../support/test-host.js';
import { useWorld } from '../../../../support/world.js';

const SECRET = 's3cr3t-välue';
const world = useWorld({
  agent: false,
  makeHost: (options) => new TestHost({ ...options, record: ['calls'], label: { records: 'yes' } }),
});

async function work(name, text) {
  const vm = world.client.vm(name);
  await vm.files.write(`/tmp/${text}`, 'private contents');
  await vm.files.read(`/tmp/${text}`);
  await vm.files.rename(`/tmp/${text}`, '/tmp/moved');
  await vm.commands.run(['echo', text], { cwd: '/tmp', env: { A: 'private variable' } });
  await world.client.exec(name, ['echo', `--key=${text}`], { stdin: 'private input' });
  return vm;
}

const audit = async (...args) =>
  (await torporIn(world.folder, ['audit', ...args, '--url', world.url])).stdout;

test('a host that records calls has each path and command line, without secrets or contents', async () => {
  const sources = { key: { file: 'key.txt', templates: ['*'] } };
  await writeFile(join(world.host.dataDir, 'secrets.yaml'), JSON.stringify(sources));
  await writeFile(join(world.host.dataDir, 'key.txt'), SECRET);
  await world.client.create('alice', { secrets: ['key'] });
  const vm = await work('alice', SECRET);
  await vm.commands.run([
    'true',
    `${'x'.repeat(LIMITS.recordedCharacters - 10)}${SECRET}`,
    'y'.repeat(100_000),
  ]);

  const events = await world.events('alice');
  const calls = events.filter(({ type }) => /\.(file\.|(command|exec)\.started)/.test(type));
  const hidden = calls[0].data.path.slice('/tmp/'.length);
  assert.deepEqual(
    calls
      .slice(0, -1)
      .map(({ type, authid, data }) => [type, authid, data.path ?? data.command, data.to ?? data.cwd]),
    [
      ['torpor.file.written', 'torpor', `/tmp/${hidden}`, undefined],
      ['torpor.file.read', 'torpor', `/tmp/${hidden}`, undefined],
      ['torpor.file.written', 'torpor', `/tmp/${hidden}`, '/tmp/moved'],
      ['torpor.command.started', 'torpor', ['echo', hidden], '/tmp'],
      ['torpor.exec.started', 'torpor', ['echo', `--key=${hidden}`], undefined],
    ],
  );
  const { command, truncated } = calls.at(-1).data;
  assert.deepEqual([command[0], truncated], ['true', true]);
  assert.ok(command.join(' ').length <= LIMITS.recordedCharacters);
  assert.doesNotMatch(JSON.stringify(events), /s3cr|private/);
  assert.match(await audit('vm', 'alice'), /file\.written\tuser:torpor\trename .* to \/tmp\/moved/);
});

test('without recording, the events count reads, writes and commands, and name none', async () => {
  await world.addHost((options) => new TestHost({ ...options, label: { records: 'no' } }));
  await world.client.create('bob', { hostLabels: { records: 'no' } });
  await work('bob', 'private-name');
  await world.client.delete('bob');
  assert.doesNotMatch(JSON.stringify(await world.events('bob')), /private|torpor\.file\./);
  assert.match(await audit('vm', 'bob'), /tunnel\.closed\tuser:torpor\t.*1 read, 2 writes, 1 command,/);
});
