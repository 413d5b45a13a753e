import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { encodeEnvelope, keyOf, KIND, MAX_ENVELOPE_BYTES } from '#dist/hosts/guest/channel/envelopes.js';
import { execKeyOf } from '#dist/hosts/guest/channel/execs/stream-execs.js';
import { encodeFields } from '#dist/schemas/tunnel/fields.js';
import { decodePacket, encodeFrame, encodePacket, FRAME } from '#dist/schemas/tunnel/packets.js';
import { range, until } from '../../../support/until.js';
import { connect, FakeGuest, ignore, thawed } from './fake-guest.js';

const SPEC = { command: ['true'], env: {}, stdin: '', live: false, timeoutMs: null };
const BULK = Buffer.alloc(128 * 1024);

test('a wake waits for no answer before it announces, and keeps only what the record has', async (t) => {
  const { channel, guest } = connect(t);
  const generation = { token: 'a', counter: 1 };
  const kept = {
    keepExecs: ['7'],
    keepTunnels: ['t1'],
    generation,
    reason: 'wake',
    entropy: '',
    secrets: {},
  };
  channel.announce(kept).catch(ignore);
  const [hello, keep, announce] = await guest.take();
  assert.deepEqual([hello.name, keep.name, announce.name], ['hello', 'keep', 'announce']);
  assert.equal(keep.payload.toString('hex'), execKeyOf('7') + keyOf('t1'));

  channel.announce({ ...kept, filesOnly: true }).catch(ignore);
  const [keepNone, clear] = await guest.take();
  assert.deepEqual([keepNone.payload.length, clear.name], [0, 'clear']);
});

test('an adoption first fills any half envelope with zeros', async (t) => {
  const { guest } = connect(t, { adopted: { keepExecs: [], keepTunnels: ['t1'] } });
  assert.deepEqual(await guest.names(), ['hello', 'keep']);
  assert.equal(guest.zeros, MAX_ENVELOPE_BYTES);
});

test('the defaults go before a thaw, but only when they have changed', async (t) => {
  const { guest, thaw } = connect(t);
  const names = [];
  for (const env of [{}, {}, { A: 'b' }]) {
    thaw({ env });
    names.push(...(await guest.names()));
  }
  assert.deepEqual(names, ['hello', 'defaults', 'thaw', 'thaw', 'defaults', 'thaw']);
});

for (const [socketAfter, expected] of [
  ['the same socket', ['thaw', 'drop', 'packet', 'start', 'start', 'packet']],
  ['a new socket', ['hello', 'thaw', 'drop', 'start', 'start', 'start', 'packet', 'packet']],
]) {
  test(`nothing follows a freeze, and what has waited follows the thaw on ${socketAfter}`, async (t) => {
    // On a busy machine the guest would seem to have used up its share of time, and its answers would be read later.
    t.mock.method(performance, 'now', () => 0);
    const { channel, guest, listener, thaw } = await thawed(t);
    const [kept, ended] = ['kept', 'ended'].map((id) => channel.tunnels.attach(id, listener));
    channel.link.freeze().catch(ignore);
    await setImmediate();
    kept.send(Buffer.from('waits'));
    ended.drop();
    channel.tunnels.attach('new', listener);
    channel.execs.run('1', SPEC).catch(ignore);
    assert.deepEqual(await guest.names(), ['start', 'start', 'freeze']);

    const next = socketAfter === 'a new socket' ? new FakeGuest() : guest;
    channel.attach(next.socket);
    thaw();
    assert.deepEqual(await next.names(), expected);
  });
}

test('packets for a guest that does not read are dropped at a limit, and hold up no call, exec or other tunnel', async (t) => {
  const { channel, guest, listener } = await thawed(t);
  guest.isReading = false;
  const [upload, typing] = ['upload', 'typing'].map((id) => channel.tunnels.attach(id, listener));
  for (let count = 0; count < 1000; count++) upload.send(BULK);
  typing.send(Buffer.from('a'));
  channel.link.request('describe', {}).catch(ignore);
  channel.execs.run('1', SPEC).catch(ignore);
  await setImmediate();
  guest.readOn();
  const order = (await guest.take()).map(({ name, key }) => (key === keyOf('upload') ? 'bulk' : name));
  assert.deepEqual(order.slice(0, 9), [
    ...['bulk', 'start', 'bulk', 'start', 'packet', 'describe'],
    ...['bulk', 'packet', 'bulk'],
  ]);
  assert.equal(order.filter((name) => name === 'bulk').length, 1 + 1 + 16);
});

test('all the tunnels of a guest that does not read share one limit', async (t) => {
  const { channel, guest, listener, thaw } = await thawed(t);
  await Promise.all([channel.link.freeze(), guest.take()]);
  for (const index of range(64)) {
    const tunnel = channel.tunnels.attach(`t${index}`, listener);
    for (let count = 0; count < 16; count++) tunnel.send(BULK);
  }
  let bytes = 0;
  t.mock.method(guest.socket, 'write', (data) => (bytes += data.length));
  thaw();
  await setImmediate();
  assert.ok(bytes > 16 * 2 ** 20 && bytes < (16 + 8) * 2 ** 20, `${bytes} bytes had waited`);
});

test("a tunnel hears its own packets and the guest's drop, and every other one hears the link close", async (t) => {
  const { channel, guest, listener } = await thawed(t);
  for (const id of ['a', 'b']) channel.tunnels.attach(id, listener);
  guest.send(KIND.packet, Buffer.from('for nobody'), keyOf('unknown'));
  guest.send(KIND.packet, Buffer.from('for a'), keyOf('a'));
  guest.send(KIND.drop, Buffer.from('a bad\nframe'), keyOf('a'));
  await until('the drop has come', () => listener.onDropped.mock.callCount() > 0);
  channel.close('it was stopped');
  const heard = ({ mock }) => mock.calls.map((call) => String(call.arguments));
  assert.deepEqual(Object.values(listener).map(heard), [['for a'], ['a bad?frame'], ['']]);
});

test('a guest that floods its channel is read only part of the time', async (t) => {
  const { guest, onBroken } = await thawed(t);
  const empty = Buffer.concat(encodeEnvelope(KIND.packet));
  const flood = Buffer.alloc(empty.length * 5000, empty);
  for (let count = 0; count < 100; count++) guest.socket.push(flood);
  await setImmediate();
  assert.ok(guest.socket.readableLength > 0);
  await until('all of it has been read', () => guest.socket.readableLength === 0);
  assert.equal(onBroken.mock.callCount(), 0);
});

const toExec = (guest, frames, ack = 3) =>
  guest.send(KIND.packet, encodePacket({ flags: 0, ack, first: 0 }, frames), execKeyOf('1'));
const MISDEEDS = {
  'sends a kind that only a worker may': (guest) => guest.send(KIND.keep),
  'sends a second hello': (guest) => guest.send(KIND.hello, Buffer.alloc(16)),
  'announces an envelope that is too long': (guest) => guest.socket.push(Buffer.alloc(12, 3)),
  'ends an envelope with a wrong byte': (guest) => guest.socket.push(Buffer.from([3, ...Array(12).fill(0)])),
  'sends garbage as its relay': (guest) => guest.send(KIND.supervisor, Buffer.from('x\n'.repeat(1000))),
  'confirms a commit that was never sent': (guest) => guest.sendEvent({ kind: 'done', id: 99 }),
  'opens one connection twice': (guest) => [1, 1].map((id) => guest.sendEvent({ kind: 'opened', id })),
  'gives the agent an exit with no code': (guest) => guest.sendEvent({ kind: 'exited' }),
  'sends more output at once than init can hold': (guest) =>
    guest.sendEvent({ kind: 'output', bytes: Buffer.alloc(2 ** 20) }),
  'closes the channel': (guest) => guest.socket.destroy(),
  'gives an exec half a packet': (guest) => guest.send(KIND.packet, Buffer.of(1), execKeyOf('1')),
  'acknowledges what an exec never sent': (guest) => toExec(guest, [], 99),
  'ends an exec with no exit': (guest) => toExec(guest, [encodeFrame(1, FRAME.close, Buffer.alloc(0))]),
  'gives an exec more output than it keeps'(guest) {
    for (const first of [0, 1, 2]) {
      const packet = encodePacket({ flags: 0, ack: 3, first }, [encodeFrame(1, FRAME.data, BULK)]);
      guest.send(KIND.packet, packet, execKeyOf('1'));
    }
  },
};
for (const [misdeed, commit] of Object.entries(MISDEEDS)) {
  test(`a guest that ${misdeed} breaks its own channel, once`, async (t) => {
    const { channel, guest, onBroken } = await thawed(t);
    const running = channel.execs.run('1', SPEC);
    commit(guest);
    await assert.rejects(running, { code: 'machine_failed' });
    await assert.rejects(channel.execs.run('2', SPEC), { code: 'machine_failed' });
    assert.equal(onBroken.mock.callCount(), 1);
  });
}

test('a result has oomKilled only when it is true', async (t) => {
  for (const oomKilled of [true, false]) {
    const { channel, guest } = await thawed(t);
    const running = channel.execs.run('1', SPEC);
    toExec(guest, [encodeFrame(1, FRAME.close, encodeFields({ code: 137, signal: 'SIGKILL', oomKilled }))]);
    assert.equal((await running).oomKilled, oomKilled || undefined);
  }
});

test("a live exec's client may be silent for 30 s of the time in which it could have been heard", async (t) => {
  let [pausedMs, hasBus] = [0, true];
  const { channel, guest } = await thawed(t, { host: { pausedMs: () => pausedMs, hasBus: () => hasBus } });
  t.mock.timers.enable({ apis: ['setInterval'] });
  channel.execs.run('1', { ...SPEC, live: true }).catch(ignore);
  await guest.take();
  const sentWithin = (seconds, each = ignore) => {
    for (let second = 0; second < seconds; second++) {
      each();
      t.mock.timers.tick(1000);
    }
    return guest.take();
  };
  assert.deepEqual(await sentWithin(65, () => (pausedMs += 1000)), []);
  assert.deepEqual(await sentWithin(65, () => (hasBus = false)), []);
  assert.deepEqual(await sentWithin(30, () => (hasBus = true)), []);
  const [{ payload }] = await sentWithin(1);
  assert.deepEqual(decodePacket(payload).frames[0].payload, encodeFields({ signal: 'SIGKILL' }));
});
