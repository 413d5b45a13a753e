// The example as it is, with a stand-in for Slack's API.
import assert from 'node:assert/strict';
import { appendFile, cp, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { parse } from 'yaml';
import { SERVICE, useInternet } from '../../../hosts/network/internet.js';
import { folderFor } from '../../../support/folders.js';
import { gatewayFor } from '../../../support/gateway.js';
import { isolate } from '../../../support/isolated.js';
import { until } from '../../../support/until.js';
import { deliver, SECRET, senders } from './senders.js';

const EXAMPLE = fileURLToPath(new URL('../../../../examples/slack', import.meta.url));

process.env.SLACK_BOT_TOKEN = 'xoxb-test';
await isolate(import.meta.url);
const { internet, world } = useInternet(() => {}, false);

test('the Slack bot gives each user an agent that remembers, answers a retry once, and never answers itself', async (t) => {
  const posted = [];
  internet.service = async (request, response) => {
    const { channel, text } = await json(request);
    assert.deepEqual([request.url, request.headers.authorization], ['/chat.postMessage', 'Bearer xoxb-test']);
    response.end(JSON.stringify({ ok: true, ts: String(posted.push(`${channel}: ${text}`)) }));
  };
  const folder = await folderFor(t);
  await cp(EXAMPLE, folder, { recursive: true });
  await appendFile(join(folder, 'torpor.yaml'), `env: { SLACK_API: 'http://${SERVICE}' }\n`);
  await cp(join(EXAMPLE, 'secrets.yaml'), join(world.host.dataDir, 'secrets.yaml'));
  await world.client.buildTemplate(folder);
  const gateway = await gatewayFor(t, world, parse(await readFile(join(EXAMPLE, 'gateway.yaml'), 'utf8')), {
    SLACK_SIGNING_SECRET: SECRET,
  });
  const say = async (id, user, text, more = {}) => {
    const event = { type: 'message', user, channel: `D-${user}`, text, ...more };
    assert.equal(
      (
        await deliver(
          gateway,
          'slack',
          senders.slack({ type: 'event_callback', team_id: 'T1', event_id: id, event }),
        )
      ).status,
      200,
    );
  };

  await say('Ev1', 'U1', 'tea');
  await say('Ev2', 'U2', 'coffee');
  await say('Ev3', 'U3', 'my own words', { bot_id: 'B1' });
  await until('both are answered', () => posted.length === 2);
  const vms = await world.client.list();
  await Promise.all(vms.map(({ name }) => world.sleep(name)));
  await say('Ev1', 'U1', 'tea');
  await say('Ev4', 'U1', 'again');
  await until('the next is answered', () => posted.length === 3);
  assert.equal(vms.length, 2);
  assert.deepEqual(posted.sort(), [
    'D-U1: That is your message 1. Your first was: tea',
    'D-U1: That is your message 2. Your first was: tea',
    'D-U2: That is your message 1. Your first was: coffee',
  ]);
});
