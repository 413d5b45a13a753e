import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { Activity } from '#dist/hosts/worker/vm/activity.js';
import { Doorbell } from '#dist/hosts/worker/vm/doorbell.js';
import { Relay } from '#dist/hosts/worker/vm/tunnels/relay.js';
import { MIB } from '#dist/schemas/limits.js';
import { encodeFields } from '#dist/schemas/tunnel/fields.js';
import { encodeFrame, encodePacket, encodeWindow, FLAG, FRAME } from '#dist/schemas/tunnel/packets.js';
import { range } from '../../../../support/until.js';

const open = (stream, op) => encodeFrame(stream, FRAME.open, encodeFields({ op }));
const data = (stream, bytes) => encodeFrame(stream, FRAME.data, Buffer.alloc(bytes));
const close = (stream) => encodeFrame(stream, FRAME.close, Buffer.alloc(0));
const packet = ({ flags = 0, ack = 0, first = 0 }, ...frames) => encodePacket({ flags, ack, first }, frames);
const sizeOf = (packets) => packets.reduce((sum, { length }) => sum + length, 0);

/** A relay whose two sides are the test's. */
function rig(recorded = {}, storeEvents = undefined) {
  const rig = { toGuest: [], toClient: [], checks: 0, isSubscribed: true };
  const deps = { vm: 'a', activity: new Activity(), doorbell: new Doorbell(), onHoldEnded() {} };
  const tunnels = {
    askToResume: () => rig.checks++,
    hostEnd(_vm, _id, onPacket) {
      rig.fromClient = onPacket;
      const hasSubscriber = () => Promise.resolve(rig.isSubscribed);
      return { send: (bytes) => rig.toClient.push(bytes), close() {}, hasSubscriber };
    },
  };
  const attach = (_id, listener) => {
    rig.listener = listener;
    return { send: (bytes) => rig.toGuest.push(bytes), drop() {}, needsMachine: false };
  };
  const counts = { calls: {}, bytesIn: 0, bytesOut: 0 };
  const fresh = { id: 't', counts, uncounted: { client: 0, guest: 0 }, isHeld: false, isChanging: false };
  const callLog = {
    fromClient: (frames) => (frames.length > 0 ? storeEvents : undefined),
    fromGuest() {},
    close() {},
  };
  const relay = new Relay({ ...deps, callLog, bus: { tunnels } }, { ...fresh, ...recorded }, { attach });
  return Object.assign(rig, deps, {
    relay,
    fromGuest: async (bytes) => {
      rig.listener.onPacket(bytes);
      await setImmediate();
    },
    tick: async (count) => {
      for (let left = count; left > 0; left--) {
        relay.tick();
        await setImmediate();
      }
    },
  });
}

test('a call that only reads is relayed without the loop, and is no change', async () => {
  const { relay, fromClient, fromGuest, toGuest, toClient, doorbell, activity } = rig();
  fromClient(packet({ flags: FLAG.hold }, open(1, 'read')));
  await fromGuest(packet({ ack: 1 }, data(1, 5), close(1)));
  assert.equal(relay.isHeld, true);
  const { activeAtMs } = activity;
  fromClient(packet({ ack: 2, first: 1 }));
  assert.deepEqual([toGuest.length, toClient.length, relay.isHeld], [2, 1, false]);
  assert.deepEqual([doorbell.rung, activity.unsaved, activity.activeAtMs], [false, undefined, activeAtMs]);
});

test('what a guest sends is work only under a hold, so a watch of a busy folder lets the VM sleep', async () => {
  const { fromClient, fromGuest, activity } = rig();
  fromClient(packet({ flags: FLAG.hold }, open(1, 'watch')));
  activity.activeAtMs = 0;
  await fromGuest(packet({ ack: 1 }, data(1, 4)));
  assert.notEqual(activity.activeAtMs, 0);
  fromClient(packet({ ack: 1, first: 1 }));
  activity.activeAtMs = 0;
  await fromGuest(packet({ ack: 1, first: 1 }, data(1, 30)));
  fromClient(packet({ ack: 2, first: 1 }, encodeFrame(1, FRAME.window, encodeWindow(MIB))));
  assert.equal(activity.activeAtMs, 0);
});

test('a change waits for the record, in order with what follows, and again after a capture', async () => {
  const { relay, fromClient, fromGuest, toGuest, doorbell, activity } = rig();
  const sent = [
    packet({ flags: FLAG.hold }, open(1, 'mkdir')),
    packet({ flags: FLAG.hold, first: 1 }, open(2, 'stat')),
  ];
  sent.forEach(fromClient);
  assert.deepEqual([toGuest, doorbell.rung], [[], true]);
  relay.allowChanges();
  assert.deepEqual(toGuest, sent);
  relay.beforeCapture();
  assert.equal(relay.state.isChanging, true, 'the call goes on through the capture');

  await fromGuest(packet({ ack: 2 }, close(1)));
  assert.notEqual(activity.changedAtMs, undefined);
  relay.beforeCapture();
  assert.deepEqual([relay.isHeld, relay.state.isChanging], [true, false]);
  fromClient(packet({ first: 2 }, open(3, 'remove')));
  assert.equal(toGuest.length, 2);
});

test('a call that ends during a capture is still due for a checkpoint when its tunnel closes', async () => {
  const { relay, fromClient, fromGuest, activity } = rig({ isChanging: true });
  fromClient(packet({}, open(1, 'run')));
  relay.beforeCapture();
  await fromGuest(packet({ ack: 1 }, close(1)));
  activity.captured();
  relay.drop();
  assert.notEqual(activity.changedAtMs, undefined);
});

test('a connection is at work only under a hold, or until the guest has its data', async () => {
  const { relay, fromClient, fromGuest } = rig({ isChanging: true });
  fromClient(packet({}, open(1, 'connect'), data(1, 5)));
  assert.equal(relay.isChanging, true);
  await fromGuest(packet({ ack: 2 }));
  assert.equal(relay.isChanging, false);
  fromClient(packet({ flags: FLAG.hold, first: 2 }));
  assert.equal(relay.isChanging, true);
});

test('a request that hides its op counts as a change', () => {
  const twice = encodeFrame(1, FRAME.open, encodeFields({ op: ['read', 'remove'] }));
  const start = encodeFrame(1, FRAME.more, encodeFields({ op: 'read' }));
  for (const frame of [twice, start, open(1, 'constructor'), encodeFrame(1, FRAME.open, Buffer.from([9]))]) {
    const { fromClient, toGuest } = rig();
    fromClient(packet({}, frame));
    assert.deepEqual(toGuest, []);
  }
});

test('each frame is counted once, through repeats, gaps and a new relay', async () => {
  const first = rig({ isChanging: true });
  const frames = [open(1, 'write'), data(1, 100), open(2, 'new-op'), open(3, 'write')];
  first.fromClient(packet({}, ...frames.slice(0, 2)));
  first.fromClient(packet({ first: 3 }, frames[3]));
  await first.fromGuest(packet({}, data(1, 7)));
  const second = rig(first.relay.state);
  second.fromClient(packet({}, ...frames));
  await second.fromGuest(packet({ ack: 4 }, data(1, 7), data(1, 1)));
  const bytesIn = sizeOf(frames) - 8 * frames.length;
  assert.deepEqual(second.relay.state.counts, { calls: { write: 2, other: 1 }, bytesIn, bytesOut: 8 });
});

test('what waits for the record, and what goes to a silent client, are bounded', async () => {
  const { relay, fromClient, fromGuest, toGuest, toClient } = rig();
  for (const number of range(200)) {
    fromClient(packet({ first: number - 1 }, data(1, 128 * 1024)));
  }
  relay.allowChanges();
  assert.ok(sizeOf(toGuest) > MIB && sizeOf(toGuest) <= 2 * MIB);
  for (const number of range(200)) await fromGuest(packet({ first: number - 1 }, data(1, 128 * 1024)));
  assert.ok(sizeOf(toClient.splice(0)) < 5 * MIB);
  fromClient(packet({ flags: FLAG.resend }));
  await fromGuest(packet({}, data(1, 1)));
  assert.equal(toClient.length, 1);
});

test('a packet that breaks the protocol ends the tunnel, and is not relayed', async () => {
  const note = encodeFrame(0, FRAME.note, Buffer.alloc(0));
  for (const bytes of [Buffer.from('x'), packet({ flags: FLAG.check }), packet({}, note)]) {
    const [byClient, byGuest] = [rig(), rig()];
    byClient.fromClient(bytes);
    await byGuest.fromGuest(bytes);
    assert.deepEqual([byClient.relay.ending.reason, byGuest.relay.ending.reason], ['malformed', 'dropped']);
    assert.deepEqual([byClient.toGuest, byGuest.toClient], [[], []]);
  }
});

test('a silent client holds for 30 s, and lasts for 10 minutes if it is subscribed', async () => {
  const { relay, fromClient, tick } = rig();
  fromClient(packet({ flags: FLAG.hold }));
  await tick(29);
  assert.equal(relay.isHeld, true);
  await tick(570);
  assert.deepEqual([relay.isHeld, relay.ending], [false, undefined]);
  await tick(1);
  assert.equal(relay.ending.reason, 'silent');
});

test('a client that has gone loses its tunnel as its hold runs out, before the VM can sleep', async () => {
  const gone = Object.assign(rig({ isHeld: true }), { isSubscribed: false });
  await gone.tick(29);
  assert.deepEqual([gone.relay.isHeld, gone.relay.ending], [true, undefined]);
  await gone.tick(1);
  assert.equal(gone.relay.ending.reason, 'abandoned');
});

test('a client is told at once that the guest has gone, and nothing more is relayed', () => {
  const found = rig();
  found.listener.onDetached();
  found.fromClient(packet({ flags: FLAG.hold }, open(1, 'read')));
  assert.deepEqual([found.checks, found.toGuest, found.relay.isHeld], [1, [], false]);
});

test('a recorded call reaches the guest only once its event is stored, and never if that fails', async () => {
  const storing = [];
  const store = () => new Promise((resolve, reject) => storing.push({ resolve, reject }));
  const { relay, fromClient, toGuest } = rig({}, store);
  const sent = [packet({}, open(1, 'read')), packet({ first: 1 }), packet({ first: 1 }, open(2, 'read'))];
  sent.forEach(fromClient);
  await setImmediate();
  assert.deepEqual(toGuest, []);
  storing[0].resolve();
  await setImmediate();
  assert.deepEqual(toGuest, sent.slice(0, 2));
  storing[1].reject(new Error('No.'));
  await setImmediate();
  assert.deepEqual([toGuest.length, relay.ending.reason], [2, 'forbidden']);
});
