// The example as it is, with a scripted model.
import assert from 'node:assert/strict';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { SERVICE, useInternet } from '../../network/internet.js';
import { isolate } from '../../../support/isolated.js';
import { until } from '../../../support/until.js';

await isolate(import.meta.url);
const { internet, world } = useInternet(undefined, false);

test('a planner gives its tasks to workers, sleeps until they end, and leaves none behind', async () => {
  const prompts = [];
  let release;
  const released = new Promise((resolve) => (release = resolve));
  internet.service = async (request, response) => {
    const [{ content: instructions }, { content: text }] = (await json(request)).messages;
    prompts.push(instructions.split(' ')[0]);
    if (text === 'impossible') return response.writeHead(500).end();
    if (text === 'slow') await released;
    const content = { Split: 'quick\nslow\nimpossible', Do: text.toUpperCase(), Sum: text }[
      instructions.split(' ')[0]
    ];
    response.end(JSON.stringify({ choices: [{ message: { content } }] }));
  };
  await world.client.buildTemplate(fileURLToPath(new URL('../../../../examples/planner', import.meta.url)));
  await writeFile(join(world.host.dataDir, 'key'), 'a-key-for-the-model');
  await writeFile(join(world.host.dataDir, 'secrets.yaml'), 'model-key: { file: key, templates: [planner] }');
  const env = { MODEL: 'scripted', MODEL_URL: `http://${SERVICE}/v1` };
  const options = { template: 'planner', env, secrets: ['model-key'], keepalive: '1s', maxAttempts: 1 };
  await world.client.create('lead', options);

  const answered = world.client.send('lead', 'Do three things', { wait: '10m' });
  const sleeping = until(
    'the planner sleeps on its workers',
    async () => {
      const { state, waitingOn } = await world.client.get('lead');
      return state === 'hibernated' && waitingOn?.length === 3;
    },
    600_000,
  );
  await Promise.race([answered, sleeping]);
  release();
  assert.equal((await answered).text(), 'quick: QUICK\nslow: SLOW\nimpossible: failed (call_failed)');
  assert.deepEqual(prompts, ['Split', 'Do', 'Do', 'Do', 'Sum']);
  assert.deepEqual(
    (await world.client.list()).map(({ name }) => name),
    ['lead'],
  );
});
