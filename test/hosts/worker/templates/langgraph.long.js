// The example as it is, with its wheels from a stand-in for PyPI and with a scripted model.
import assert from 'node:assert/strict';
import { appendFile, cp, readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { cached, digestOf } from '#dist/hosts/image/cache.js';
import { SERVICE, useInternet } from '../../network/internet.js';
import { folderFor } from '../../../support/folders.js';
import { isolate } from '../../../support/isolated.js';
import { until } from '../../../support/until.js';

const EXAMPLE = fileURLToPath(new URL('../../../../examples/langgraph', import.meta.url));
const REQUIREMENTS = join(EXAMPLE, 'requirements.txt');
const FOR_THE_GUEST = [
  '--only-binary=:all:',
  '--python-version=3.13',
  '--platform=manylinux_2_28_x86_64',
  '--platform=manylinux2014_x86_64',
];

const wheels = await cached('test-wheels', digestOf(await readFile(REQUIREMENTS, 'utf8')), (folder) =>
  execa('python3', ['-m', 'pip', 'download', ...FOR_THE_GUEST, '--dest', folder, '-r', REQUIREMENTS]),
);
await isolate(import.meta.url);
const { internet, world } = useInternet(publishWheels, false);

async function publishWheels() {
  for (const name of await readdir(wheels)) {
    await cp(join(wheels, name), await internet.serve('pypi.org', name));
    const project = name.split('-')[0].replace(/[_.]/g, '-').toLowerCase();
    await internet.serve(
      'pypi.org',
      `simple/${project}/index.html`,
      `<!DOCTYPE html><a href="/${name}">${name}</a>`,
    );
  }
}

/** Calls the tool for a user's message about a refund, and reports what the tool said. */
function complete({ messages }) {
  const { role, content } = messages.at(-1);
  const call = {
    id: `call-${messages.length}`,
    type: 'function',
    function: { name: 'refund', arguments: JSON.stringify({ order: content.split(' ').at(-1) }) },
  };
  const message =
    role === 'user' && content.includes('refund')
      ? { content: null, tool_calls: [call] }
      : { content: `${content} (${messages.length} so far)` };
  return {
    id: 'scripted',
    object: 'chat.completion',
    created: 0,
    model: 'scripted',
    choices: [{ index: 0, finish_reason: 'stop', message: { role: 'assistant', ...message } }],
  };
}

test('a LangGraph agent runs from its template, sleeps and chats during an approval, and finishes', async (t) => {
  const [keys, refunds] = [[], []];
  internet.service = async (request, response) => {
    const body = await json(request);
    if (request.url === '/refunds') return response.end(`Refund ${refunds.push(body.order)} is made.`);
    keys.push(request.headers.authorization);
    response.setHeader('Content-Type', 'application/json').end(JSON.stringify(complete(body)));
  };
  const folder = await folderFor(t);
  await cp(EXAMPLE, folder, { recursive: true });
  await appendFile(join(folder, 'requirements.txt'), '--trusted-host pypi.org\n');
  await world.client.buildTemplate(folder);

  const setKey = (key) => writeFile(join(world.host.dataDir, 'key'), key);
  await writeFile(join(world.host.dataDir, 'secrets.yaml'), 'model-key: { file: key, templates: [refunds] }');
  await setKey('first-key');
  const env = { MODEL: 'scripted', MODEL_URL: `http://${SERVICE}/v1`, SHOP_URL: `http://${SERVICE}` };
  await world.client.create('clerk', {
    template: 'refunds',
    env,
    secrets: ['model-key'],
    keepalive: '1s',
    maxAttempts: 1,
  });
  const answered = world.client.send('clerk', 'Please refund A-17', { wait: '20m' });
  await Promise.race([
    answered,
    until(
      'it sleeps on the approval',
      async () => (await world.client.get('clerk')).waitingFor.length > 0,
      1_200_000,
    ),
  ]);
  assert.deepEqual((await world.asleep('clerk')).waitingFor, ['refund/A-17']);
  assert.deepEqual(
    [await world.outbox('clerk'), await world.machines(), refunds],
    [[{ approve: 'refund/A-17' }], [], []],
  );

  assert.equal((await world.client.send('clerk', 'Hello')).text(), 'Hello (1 so far)');
  await world.sleep('clerk');

  await setKey('second-key');
  await world.client.signal('clerk', 'refund/A-17', true);
  assert.equal((await answered).text(), 'Refund 1 is made. (3 so far)');
  assert.deepEqual(
    [refunds, keys],
    [['A-17'], ['Bearer first-key', 'Bearer first-key', 'Bearer second-key']],
  );
  await world.client.signal('clerk', 'refund/B-2', false);
  assert.equal(
    (await world.client.send('clerk', 'And refund B-2')).text(),
    'The refund was not approved. (9 so far)',
  );
});
