// Notices and responses come on different connections, so a cancel can reach an agent after its handler has ended.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { launchLocally, provideLibraries } from '#dist/hosts/tools/try/launch.js';
import { folderFor } from '../../../support/folders.js';
import { until } from '../../../support/until.js';

const NODE = `
const torpor = require('torpor/agent');
torpor.onCancel(() => console.log('heard'));
torpor.serve(({ signal }) => signal.throwIfAborted());`;
const PYTHON = `
import torpor_agent
torpor_agent.on_cancel(lambda _: print("heard"))
torpor_agent.serve(lambda message: None)`;

for (const command of [
  ['node', '-e', NODE],
  ['python3', '-c', PYTHON],
])
  test(`in ${command[0]}, a cancel that comes late does not end the message's next attempt`, async (t) => {
    const folder = await folderFor(t);
    const [sockets, answers] = [{}, []];
    let output = '';
    const server = createServer((socket) =>
      socket.on('data', (data) => {
        for (const [, route] of String(data).matchAll(/(?:GET|POST) \/(\w+)/g)) {
          sockets[route] = socket;
          if (route === 'lifecycle') socket.write('HTTP/1.1 200 OK\r\n\r\n');
          if (route !== 'reply' && route !== 'fail') continue;
          answers.push(route);
          socket.write('HTTP/1.1 204 No Content\r\n\r\n');
        }
      }),
    );
    await once(server.listen(join(folder, 'api.sock')), 'listening');
    const env = provideLibraries(folder);
    const agent = launchLocally({ command, env, onOutput: (_, data) => (output += String(data)) });
    t.after(() => (agent.kill(), server.close()));
    const attempt = async (number) => {
      const head = `Torpor-Id: m\r\nTorpor-Attempt: ${number}\r\nContent-Length: 0`;
      (await until('it asks', () => sockets.next)).write(`HTTP/1.1 200 OK\r\n${head}\r\n\r\n`);
      await until('it answers', () => answers.length === number);
    };

    await attempt(1);
    sockets.lifecycle.write('{"type":"cancel","id":"m","reason":"rollback"}\n');
    await until('it has heard', () => output.includes('heard'));
    await attempt(2);
    assert.deepEqual(answers, ['reply', 'reply']);
  });
