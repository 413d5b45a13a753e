// The AI SDK's example, the MCP server and the REST API, on one real VM.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { MockLanguageModelV3 } from 'ai/test';
import { solve } from '../../../../examples/ai-sdk.mjs';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { apiFor } from './http.js';
import { mcpFor } from '../mcp/mcp-client.js';

const world = useWorld({ agent: null });

test("the AI SDK's example gives a model a shell, and MCP and REST clients then work in that VM", async (t) => {
  const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
  const input = JSON.stringify({ command: 'expr 6 \\* 7 | tee /data/answer' });
  const model = new MockLanguageModelV3({
    doGenerate({ prompt }) {
      const { role, content } = prompt.at(-1);
      const [part, unified] =
        role === 'tool'
          ? [{ type: 'text', text: `It is ${content[0].output.value.stdout.trim()}.` }, 'stop']
          : [{ type: 'tool-call', toolCallId: 'call', toolName: 'shell', input }, 'tool-calls'];
      return { content: [part], finishReason: { unified }, usage, warnings: [] };
    },
  });
  const [said, { client, use, refused }] = await Promise.all([
    solve(world.client, model, 'What is six times seven?'),
    mcpFor(t, { NATS_URL: world.url }, '--vms', 'assistant', '--vms', 'try-*'),
  ]);
  assert.equal(said, 'It is 42.');

  const vm = 'assistant';
  const { tools } = await client.listTools();
  assert.equal(tools.find(({ name }) => name === 'delete_vm').annotations.destructiveHint, true);
  assert.deepEqual(
    (await use('list_vms')).vms.map(({ name }) => name),
    [vm],
  );
  assert.equal((await use('read_file', { vm, path: '/data/answer' })).content, '42\n');
  const long = await use('exec', { vm, command: 'seq 20000; exit 1' });
  assert.match(long.stdout, /^1\n2\n[^]*\[92510 bytes are left out here\][^]*\n20000\n$/);
  assert.deepEqual([long.exitCode, long.truncated, long.stdout.length < 17_000], [1, true, true]);

  const [path, content] = ['/data/long', '€'.repeat(12_000)];
  await use('write_file', { vm, path, content });
  const head = await use('read_file', { vm, path });
  const tail = await use('read_file', { vm, path, offset: head.next });
  assert.deepEqual([head.content + tail.content === content, tail.next], [true, null]);
  assert.ok((await use('list_files', { vm, path: '/data' })).files.some((file) => file.path === path));

  await refused('read_file', { vm, path: '/none' }, /^not_found: .*Check the path\.$/);
  await refused('exec', { vm: 'other', command: 'true' }, /^forbidden: .*assistant or try-\*/);
  await refused('fork', { vm }, /^forbidden: .*forks named assistant-\*/);
  await refused('create_vm', { vm: 'try-1', secrets: ['key'] }, /secrets/);

  const { admin } = await apiFor(t, world);
  const bytes = randomBytes(10_000);
  await admin.json(`PUT /v1/vms/${vm}/files?path=/data/bytes`, bytes);
  const download = await admin.fetch(`GET /v1/vms/${vm}/files?path=/data/bytes`);
  assert.ok(bytes.equals(Buffer.from(await download.arrayBuffer())));
  const streamed = await admin.events(`POST /v1/vms/${vm}/exec`, {
    command: 'cat /data/bytes',
    encoding: 'base64',
  });
  const pieces = streamed.slice(0, -1).map(({ data }) => Buffer.from(data.data, 'base64'));
  assert.deepEqual([bytes.equals(Buffer.concat(pieces)), streamed.at(-1).data.exitCode], [true, 0]);
});

test('an MCP exec that outlasts its request goes on to its result, and is killed only on purpose', async (t) => {
  const vm = 'assistant';
  await world.client.create(vm);
  const { use, follow } = await mcpFor(t, { NATS_URL: world.url }, '--vms', vm, '--wait', '200ms');
  const start = async (gate) => {
    const command = `echo $$; until [ -e ${gate} ]; do sleep 1; done; echo done; exit 3`;
    const { call } = await use('exec', { vm, command });
    return until('its first line shows', async () => {
      const handle = await use('wait_for_call', { call });
      return handle.stdout && handle;
    });
  };
  const [kept, killed] = await Promise.all([start('/tmp/go'), start('/tmp/never')]);
  await use('cancel_call', { call: killed.call });
  await until('the cancelled one is gone', async () => {
    const { exitCode } = await world.client.exec(vm, ['test', '-d', `/proc/${killed.stdout.trim()}`]);
    return exitCode === 1;
  });
  await follow(await use('write_file', { vm, path: '/tmp/go', content: '' }));
  const { exitCode, stdout } = await follow(kept);
  assert.deepEqual([exitCode, stdout], [3, `${kept.stdout}done\n`]);
});
