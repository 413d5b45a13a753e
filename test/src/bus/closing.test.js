import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { Bus } from '#dist/src/bus/bus.js';

// A real server cannot be made to hang up at a chosen turn of our event loop, so this one only greets.
test('closing just as the server hangs up throws nothing into the process', async (t) => {
  let peer;
  const server = createServer((socket) => {
    peer = socket;
    socket.on('error', () => socket.destroy());
    socket.on('data', (data) => String(data).includes('PING') && socket.write('PONG\r\n'));
    socket.write(
      'INFO {"version":"2.9.10","proto":1,"jetstream":true,"headers":true,"max_payload":1048576}\r\n',
    );
  }).listen(0, '127.0.0.1');
  t.after(() => server.close());
  await once(server, 'listening');

  const bus = await Bus.connect({ url: `127.0.0.1:${server.address().port}`, name: 'test' });
  const subscription = bus.nc.subscribe('anything');
  await bus.nc.flush();
  peer.end();
  await once(bus.nc.protocol.transport.socket, 'end');
  subscription.unsubscribe();
  await bus.close();
  // The error would be uncaught by now, and fail the test.
  await setImmediate();
  assert.equal(bus.nc.isClosed(), true);
});
