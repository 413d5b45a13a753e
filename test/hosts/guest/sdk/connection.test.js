import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { send } from '#dist/hosts/guest/sdk/node/connection.js';
import { folderFor } from '../../../support/folders.js';
import { range, until } from '../../../support/until.js';

test('the Node library keeps only a few of the connections that a burst of calls has opened', async (t) => {
  const path = join(await folderFor(t), 'api.sock');
  const open = new Set();
  const server = createServer((socket) => {
    open.add(socket);
    socket.on('data', () => socket.write('HTTP/1.1 204 No Content\r\n\r\n'));
    socket.on('close', () => open.delete(socket));
  });
  await once(server.listen(path), 'listening');
  t.after(() => {
    server.close();
    for (const socket of open) socket.destroy();
  });
  const request = 'POST /sleep HTTP/1.1\r\n\r\n';
  const call = () => new Promise((resolve, reject) => send(path, [{ request, resolve, reject }]));
  await Promise.all(range(100).map(call));
  await until('the rest are closed', () => open.size <= 16);
  assert.equal((await call()).status, 204);
  assert.equal(open.size, 16);
});
