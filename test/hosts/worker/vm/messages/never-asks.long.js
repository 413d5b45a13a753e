// A message for an agent that never asks for one. All three agents have a port open, so each has 20 s to be idle.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { addReleasedTemplate } from '../../../../support/released-template.js';
import { World } from '../../../../support/world.js';

const LISTEN = 'import socket, time, torpor_agent\nport = socket.create_server(("", 8000))\n';
const SLOW_TO_START = `${LISTEN}
for _ in range(35):
    until = time.monotonic() + 0.15
    while time.monotonic() < until: pass
    time.sleep(0.85)
torpor_agent.serve(lambda message: message.text())`;
const SLOW_TO_ANSWER = `${LISTEN}
torpor_agent.serve(lambda message: time.sleep(int(message.text())) or message.text())`;

describe(
  'a web server fails its messages and sleeps, and a slow agent loses none',
  { concurrency: true },
  () => {
    for (const [guest, addTemplate] of [
      ['on a guest of this release', () => 'default'],
      ['on a guest of protocol 1', addReleasedTemplate],
    ]) {
      test(guest, async (t) => {
        const world = new World();
        t.after(() => world.stop());
        await world.start();
        const template = await addTemplate(world);
        const { client } = world;
        async function outcomesOf(vm, options, ...bodies) {
          await client.create(vm, { template, checkpoint: 'never', ...options });
          const ids = [];
          for (const body of bodies) ids.push(await client.post(vm, body));
          return Promise.all(
            ids.map((id) =>
              client.reply(vm, id).then(
                (reply) => reply.text(),
                (error) => error,
              ),
            ),
          );
        }
        const [web, starter, answerer] = await Promise.all([
          outcomesOf('web', { command: 'python3 -m http.server', keepalive: '5s' }, 'one', 'two'),
          outcomesOf('starter', { command: ['python3', '-c', SLOW_TO_START] }, 'hello'),
          outcomesOf('answerer', { command: ['python3', '-c', SLOW_TO_ANSWER] }, '40', '0'),
        ]);

        assert.deepEqual([starter, answerer], [['hello'], ['40', '0']]);
        for (const { code, message } of web) {
          assert.equal(code, 'no_agent', message);
          assert.match(message, /never asked for a message.*torpor vm forward/);
        }
        assert.deepEqual(
          (await client.listLetters('web')).map(({ attempts }) => attempts),
          [1, 1],
        );
        await world.asleep('web');
        await world.sh('web', 'curl -fsS -o /dev/null localhost:8000');
        if (template !== 'default') {
          const http = '8000/messages';
          const refusal = { code: 'unsupported', message: /from Torpor 0\.1\.0.*--boot/ };
          await assert.rejects(client.update('web', { http }), refusal);
          await assert.rejects(client.create('app', { template, command: 'true', http }), refusal);
        }
        await world.checkAndClear();
      });
    }
  },
);
