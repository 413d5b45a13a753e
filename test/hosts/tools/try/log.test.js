import assert from 'node:assert/strict';
import { test } from 'node:test';
import { LocalAgent } from '#dist/hosts/tools/try/local-agent.js';
import { LOG_BUFFER_CHARACTERS } from '#dist/schemas/guest/agent-requests.js';
import { until } from '../../../support/until.js';

const NOISE = 2_000_000;
const AGENT = `require('torpor/agent').serve(async (message) => {
  await new Promise((written) => process.stderr.write(message.text() === 'noise' ? 'x'.repeat(${NOISE}) + '!' : '>', written));
  return 'done';
})`;

test('while the reader has no room, only the end of the log is kept, and a note counts the rest', async (t) => {
  const heard = { log: '', note: '' };
  let [room, makeRoom] = [Promise.resolve(), undefined];
  const agent = await LocalAgent.start({
    ...{ command: [process.execPath, '-e', AGENT], env: {}, secrets: {}, timeout: '1m', maxAttempts: 1 },
    onOutput({ kind, text }) {
      if (kind in heard) heard[kind] += text;
      if (text === '>') room = new Promise((resolve) => (makeRoom = resolve));
    },
    untilRoom: () => room,
  });
  t.after(() => agent.close());
  agent.send(Buffer.from('first'));
  await until('the reader has no room', () => makeRoom);
  agent.send(Buffer.from('noise'));
  await agent.settled();
  assert.equal(heard.log, '>');

  makeRoom();
  await until('the end of the log is shown', () => heard.log.endsWith('!'));
  const dropped = [...heard.note.matchAll(/(\d+) characters of the log were dropped/g)].reduce(
    (sum, [, count]) => sum + Number(count),
    0,
  );
  assert.ok(dropped > LOG_BUFFER_CHARACTERS);
  assert.equal(heard.log.length + dropped, NOISE + 2);
});
