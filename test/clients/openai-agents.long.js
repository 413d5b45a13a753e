// The example as it is, against a scripted model.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { providePython, PYTHON_ENV, ROOT } from '../../scripts/python.js';
import { folderFor } from '../support/folders.js';
import { useWorld } from '../support/world.js';

const EXAMPLE = join(ROOT, 'examples/openai-agents');
const PINS = fileURLToPath(new URL('support/openai-agents.txt', import.meta.url));
const python = await providePython('openai-agents', PINS);
const world = useWorld({ agent: null });

/** Takes the user's message for a tool call, and then reports what the tool said. */
function respond({ input }) {
  const last = input.at(-1);
  const turns = input.filter(({ role }) => role === 'user').length;
  const item = { id: `item-${input.length}`, status: 'completed' };
  if (last.role === 'user') {
    const { tool, ...args } = JSON.parse(last.content);
    return {
      ...item,
      type: 'function_call',
      call_id: `call-${turns}`,
      name: tool,
      arguments: JSON.stringify(args),
    };
  }
  const content = [{ type: 'output_text', text: `Turn ${turns}: ${last.output}`, annotations: [] }];
  return { ...item, type: 'message', role: 'assistant', content };
}

test('each conversation has a computer of its own, which sleeps between turns', async (t) => {
  const paths = new Set();
  const answer = async (request, response) => {
    paths.add(request.url);
    const output = [respond(await json(request))];
    const body = {
      id: 'scripted',
      object: 'response',
      created_at: 0,
      model: 'scripted',
      status: 'completed',
      output,
    };
    response.setHeader('Content-Type', 'application/json').end(JSON.stringify(body));
  };
  const model = createServer((request, response) => void answer(request, response));
  await once(model.listen(0, '127.0.0.1'), 'listening');
  t.after(() => model.close().closeAllConnections());
  const env = {
    ...{ ...PYTHON_ENV, NATS_URL: world.url, NO_PROXY: '127.0.0.1', OPENAI_AGENTS_DISABLE_TRACING: '1' },
    ...{ OPENAI_BASE_URL: `http://127.0.0.1:${model.address().port}/v1`, OPENAI_API_KEY: 'scripted' },
  };
  const cwd = await folderFor(t);
  const turn = async (conversation, call) =>
    (await execa(python, [join(EXAMPLE, 'chat.py'), conversation, JSON.stringify(call)], { cwd, env }))
      .stdout;
  const states = async () => (await world.client.list()).map(({ state }) => state);

  assert.equal(
    await turn('Zoë & co', { tool: 'write_file', path: 'a.py', text: 'print(6 * 7)' }),
    'Turn 1: Wrote a.py.',
  );
  assert.deepEqual(await states(), ['hibernated']);
  assert.equal(await turn('Zoë & co', { tool: 'run', command: 'python3 a.py' }), 'Turn 2: 42\n[exit code 0]');
  assert.equal(await turn('other', { tool: 'run', command: 'test -e a.py' }), 'Turn 1: [exit code 1]');
  assert.deepEqual([await states(), [...paths]], [['hibernated', 'hibernated'], ['/v1/responses']]);
});

test("the test's pinned packages include the example's", async () => {
  const [wanted, pinned] = await Promise.all(
    [join(EXAMPLE, 'requirements.txt'), PINS].map(async (file) =>
      (await readFile(file, 'utf8')).trim().split('\n'),
    ),
  );
  assert.deepEqual(
    wanted.filter((line) => !pinned.includes(line)),
    [],
  );
});
