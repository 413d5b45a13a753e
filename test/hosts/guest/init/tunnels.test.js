import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { after, test } from 'node:test';
import { decodeFields, encodeFields } from '#dist/schemas/tunnel/fields.js';
import {
  decodePacket,
  encodeFrame,
  encodePacket,
  encodeWindow,
  FLAG,
  FRAME,
} from '#dist/schemas/tunnel/packets.js';
import { range, until } from '../../../support/until.js';
import { call, envelope, finish, NativeChannel, startNativeGuest, textsOf } from './native-guest.js';

const guest = await startNativeGuest();
after(() => guest.stop());
const { channel, endpoint } = guest;
const MIB = 1024 * 1024;

const packetOf = (frames, header) => encodePacket({ flags: 0, ack: 0, first: 0, ...header }, frames);
const open = (id, request) => encodeFrame(id, FRAME.open, encodeFields(request));
const works = async (end = endpoint) =>
  assert.equal(String((await call(end, { op: 'run', arg: ['echo', 'ok'] })).data), 'ok\n');

/** A tunnel whose client acknowledges nothing. `frames` has what the guest sent, by number. */
function silentTunnel() {
  const [key, frames] = [randomBytes(8), []];
  channel.on('packet', (bytes, other) => {
    const packet = other.equals(key) && decodePacket(bytes);
    if (packet) frames.splice(packet.first, packet.frames.length, ...packet.frames);
  });
  channel.send('start', key);
  return { key, frames };
}

test('data passes both ways with no gap or repeat while packets are lost', async () => {
  let count = 0;
  const lossy = channel.tunnel({ loses: () => (++count * 2654435761) % 2 ** 32 < 2 ** 32 / 8 });
  const poll = setInterval(() => lossy.flush(FLAG.poll), 10);
  const data = randomBytes(4 * MIB);
  const echoes = await Promise.all(
    range(3).map(() => call(lossy, { op: 'run', arg: ['cat'] }, data)),
  ).finally(() => clearInterval(poll));
  for (const echo of echoes) assert.ok(echo.data.equals(data));
});

test('a slow reader slows only its own stream', async () => {
  const slow = endpoint.open({ op: 'run', arg: ['head', '-c', String(3 * MIB), '/dev/zero'] }, 32 * 1024);
  assert.equal(
    (await call(endpoint, { op: 'run', arg: ['head', '-c', String(8 * MIB), '/dev/zero'] })).data.length,
    8 * MIB,
  );
  assert.ok(slow.isOpen);
  assert.equal((await finish(slow)).data.length, 3 * MIB);
});

test('a client that acknowledges nothing is sent about 1 MiB, whatever its window', async () => {
  const { key, frames } = silentTunnel();
  channel.send(
    'packet',
    key,
    packetOf([open(1, { op: 'run', arg: ['yes'] }), encodeFrame(1, FRAME.window, encodeWindow(2 ** 40))]),
  );
  const bytes = () => frames.reduce((sum, { payload }) => sum + payload.length, 0);
  await until('the limit is near', () => bytes() > 0.9 * MIB);
  await works();
  assert.ok(bytes() <= MIB + 128 * 1024);
  channel.send('drop', key);
});

test('a kept result and its note wait for the next worker', async () => {
  const { key, frames } = silentTunnel();
  const arg = ['sh', '-c', 'head -c 3000000 /dev/zero; echo late >&2'];
  const sent = [
    open(1, { op: 'run', arg, keep: 2 * MIB, input: '' }),
    encodeFrame(1, FRAME.window, encodeWindow(4 * MIB)),
    encodeFrame(0, FRAME.note, Buffer.from('mine')),
  ];
  channel.send('packet', key, packetOf(sent));
  await until('it has ended', () => frames.at(-1)?.type === FRAME.close);
  const first = frames.splice(0);
  channel.send('note', key);
  assert.equal(String(await channel.next('note', key)), 'mine');
  channel.send('start', key);
  await until('all has come again', () => frames.length === first.length);
  assert.deepEqual(frames, first);
  const joined = (type) =>
    Buffer.concat(frames.filter((frame) => frame.type === type).map(({ payload }) => payload));
  assert.deepEqual([joined(FRAME.data).length, String(joined(FRAME.stderr))], [2 * MIB, 'late\n']);
  assert.deepEqual(textsOf(decodeFields(joined(FRAME.close))), { code: '0', truncated: '1' });
  channel.send('drop', key);
});

test('a breach of the protocol ends only that tunnel, and says why', async () => {
  const sleep = open(1, { op: 'run', arg: ['sleep', '1000'] });
  const frame = (type, size) => encodeFrame(1, type, Buffer.alloc(size));
  const more = range(9).map((index) => packetOf([frame(FRAME.more, 128 * 1024)], { first: index - 1 }));
  for (const [reason, ...packets] of [
    [/packet is cut short/, Buffer.of(1)],
    [/version/, Buffer.alloc(12, 2)],
    [/unknown flag/, packetOf([], { flags: 16 })],
    [/never sent/, packetOf([], { ack: 1 })],
    [/frame is cut short/, packetOf([sleep]).subarray(0, -1)],
    [/unknown type/, packetOf([frame(11, 0)])],
    [/old number/, packetOf([sleep, sleep])],
    [/more than its window/, packetOf([sleep, frame(FRAME.data, 16 * 1024 + 1)])],
    [/after its end/, packetOf([sleep, frame(FRAME.end, 0), frame(FRAME.data, 1)])],
    [/8 bytes/, packetOf([sleep, frame(FRAME.window, 7)])],
    [/only a guest/, packetOf([sleep, frame(FRAME.info, 0)])],
    [/note is over/, packetOf([frame(FRAME.note, 257)])],
    [/over 1 MiB/, ...more],
  ]) {
    const { key } = silentTunnel();
    for (const packet of packets) channel.send('packet', key, packet);
    assert.match(String(await channel.next('drop', key)), reason);
  }
  await works();
});

test('a client that makes calls and never acknowledges their results is dropped', async () => {
  const { key } = silentTunnel();
  const dropped = channel.next('drop', key);
  for (const id of range(5000))
    channel.send('packet', key, packetOf([open(id, { op: 'x'.repeat(4000) })], { first: id - 1 }));
  assert.match(String(await dropped), /does not acknowledge/);
  await works();
});

test('a bad request fails only its stream', async () => {
  for (const [request, error, name] of [
    [{ op: 'fly' }, 'ENOSYS', /^fly$/],
    [{}, 'EINVAL', /^op$/],
    [{ op: 'run' }, 'EINVAL', /^arg$/],
    [{ op: 'run', arg: ['true'], columns: 0, rows: 1 }, 'EINVAL', /^columns$/],
    [{ op: 'run', arg: ['true'], timeout: 'soon' }, 'EINVAL', /^timeout$/],
    [{ op: 'connect', port: 65536 }, 'EINVAL', /^port$/],
    [{ op: 'read', path: 'a\0b' }, 'EINVAL', /zero byte/],
  ]) {
    const { result } = await call(endpoint, request);
    assert.deepEqual([result.error, result.about], [error, 'request']);
    assert.match(result.name, name);
  }
});

test('an envelope that was cut anywhere is dropped once zeros have filled it', async () => {
  const whole = envelope('hello', undefined, Buffer.alloc(300, 0xa5));
  for (const length of [1, 2, 3, 4, 11, 12, 13, whole.length - 1]) {
    const nonce = randomBytes(16);
    channel.socket.write(Buffer.concat([whole.subarray(0, length), Buffer.alloc(132 * 1024 + 13)]));
    channel.send('hello', undefined, nonce);
    assert.deepEqual(await channel.next('hello'), nonce);
  }
});

test('the guest has at most 128 tunnels, and `keep` drops all but the named', async () => {
  channel.send('keep', undefined, endpoint.key);
  const others = range(128).map(() => channel.tunnel());
  await assert.rejects(call(others[127], { op: 'processes' }), /128 tunnels/);
  await works(others[126]);
  channel.send('keep', undefined, endpoint.key);
  await assert.rejects(call(others[0], { op: 'processes' }), /dropped: $/);
  await works();
});

test('a stream goes on over a new connection, though the old one ended inside an envelope', async () => {
  const data = randomBytes(6 * MIB);
  const echo = call(endpoint, { op: 'run', arg: ['cat'] }, data);
  await new Promise((resolve) =>
    channel.on('packet', ({ length }, key) => key.equals(endpoint.key) && length > 1000 && resolve()),
  );
  channel.socket.write(envelope('packet', endpoint.key, Buffer.alloc(1000)).subarray(0, 500));
  channel.send = () => undefined;
  await new Promise((resolve) => channel.socket.write('', resolve));
  const closed = new Promise((resolve) => channel.socket.on('close', resolve));
  const next = new NativeChannel(guest.socketPath);
  await Promise.all([closed, once(next.socket, 'connect')]);
  channel.send = (...parts) => next.send(...parts);
  next.on('packet', (packet) => endpoint.receive(decodePacket(packet)));
  next.send('start', endpoint.key);
  endpoint.resync();
  assert.ok((await echo).data.equals(data));
});
