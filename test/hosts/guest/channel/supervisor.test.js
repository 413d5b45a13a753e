// The supervisor runs in the worker, on what a guest keeps and sends. These guests have taken over their PID 1.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { SLOT } from '#dist/schemas/guest/relay.js';
import { FIRST_POSITION } from '#dist/src/supervisor/log.js';
import { FIRST_STATE } from '#dist/src/supervisor/step.js';
import { range, until } from '../../../support/until.js';
import { connect, ignore, THAW, thawed } from './fake-guest.js';

const json = (value) => Buffer.from(JSON.stringify(value));
const kept = (id, bytes) => ({ kind: 'kept', id, bytes });
const output = (text, value = 0) => ({ kind: 'output', value, bytes: Buffer.from(text) });
const requested = (id, line, body = '') => [
  { kind: 'opened', id },
  {
    kind: 'data',
    id,
    bytes: Buffer.from(`${line} HTTP/1.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`),
  },
];

/** Starts a thaw, for which the guest says that it has kept these things. */
async function recalled(t, events, options) {
  const connected = connect(t, options);
  const { channel, guest } = connected;
  await guest.take();
  const thawing = channel.thaw(THAW);
  thawing.catch(ignore);
  guest.sendEvent(...events);
  return { ...connected, thaw: () => served(guest, thawing) };
}

/** Lets the guest confirm commits until the call has ended. */
async function served(guest, call) {
  let hasEnded = false;
  call.finally(() => (hasEnded = true)).catch(ignore);
  await until('the call has ended', () => guest.take().then(() => hasEnded));
  return call;
}

const poll = ({ channel, guest }) => served(guest, channel.link.request('poll', { afterRef: 0, logFrom: 0 }));
const reasonOf = ({ onBroken }) => onBroken.mock.calls[0].arguments[0];

const TURN = {
  ...{ key: 'k', id: 'm', attempt: 1, phase: 'taken', outcome: null, isCaught: false },
  ...{ timeoutMs: null, spentMs: 0, runningSinceMs: null, lookAtMs: 0, counts: {} },
};
const counts = Object.fromEntries(range(60_000).map((index) => [index, 0]));
const rest = { rest: 'a'.repeat(2 ** 20), isCut: false };
for (const [what, slot] of Object.entries({
  'a state with parts missing': kept(SLOT.state, json({ format: 1 })),
  'a state of too many values': kept(SLOT.state, json({ ...FIRST_STATE, turn: { ...TURN, counts } })),
  'more of its log than any secret is long': kept(
    SLOT.log,
    json({ ...FIRST_POSITION, streams: [rest, rest] }),
  ),
})) {
  test(`a guest that has kept ${what} breaks its own channel`, async (t) => {
    const connected = await recalled(t, [slot]);
    await assert.rejects(connected.thaw(), { code: 'machine_failed' });
    assert.match(reasonOf(connected), /not what a worker wrote/);
  });
}

test('a guest keeps its secrets for any host of the bus, but can neither read nor choose them', async (t) => {
  const options = { host: { redactionKey: randomBytes(32) } };
  const { channel, guest } = await thawed(t, options);
  for (const secrets of [{ key: 'revoked' }, {}])
    await served(guest, channel.link.request('secrets', { secrets }));
  const encrypted = guest.slots[SLOT.secrets];
  assert.equal(encrypted.includes('revoked'), false);

  const logWith = async (slot) => {
    const connected = await recalled(t, [kept(SLOT.secrets, slot)], options);
    await connected.thaw();
    connected.guest.sendEvent(output('revoked chosen\n'));
    return (await poll(connected)).log.text;
  };
  assert.equal(await logWith(encrypted), '[secret] chosen\n');
  assert.equal(await logWith(json({ current: {}, earlier: ['chosen'] })), 'revoked chosen\n');
});

test("a guest that swaps a waiting call's body for one over the limit breaks its own channel", async (t) => {
  const call = { ref: 1, turn: null, connection: 1, operation: { op: 'outbox', index: 0, body: '' } };
  const state = kept(SLOT.state, json({ ...FIRST_STATE, calls: [call] }));
  const connected = await recalled(t, [state, ...requested(1, 'POST /outbox', 'a'.repeat(200_000))]);
  await connected.thaw();
  await assert.rejects(poll(connected), { code: 'machine_failed' });
  assert.match(reasonOf(connected), /has grown/);
});

test('a guest that moves its log beyond exact numbers breaks its own channel', async (t) => {
  const connected = await thawed(t);
  connected.guest.sendEvent(output('', Number.MAX_SAFE_INTEGER), output('', 0), output('text\n', 9));
  await assert.rejects(poll(connected), { code: 'machine_failed' });
  assert.match(reasonOf(connected), /out of range/);
});

test('a guest cannot confirm a commit that it has not read', async (t) => {
  const { channel, guest, onBroken } = await thawed(t);
  guest.isReading = false;
  const described = channel.link.request('describe', {});
  await setImmediate();
  guest.sendEvent({ kind: 'done', id: 3 });
  await assert.rejects(described, { code: 'machine_failed' });
  assert.match(reasonOf({ onBroken }), /was not sent/);
});

test('a guest that leaves 64 MiB of orders unread breaks its own channel', async (t) => {
  const connected = await thawed(t);
  connected.guest.isReading = false;
  const part = { key: 'k', attempt: 1, index: 1, data: Buffer.alloc(2 ** 20).toString('base64') };
  const calls = range(65).map(() => connected.channel.link.request('stage', part));
  await setImmediate();
  connected.guest.sendEvent({ kind: 'hasOutput' });
  await assert.rejects(Promise.all(calls), { code: 'machine_failed' });
  assert.match(reasonOf(connected), /does not read/);
});

test('events that take the worker long are taken in a few at a time, while the rest waits in the guest', async (t) => {
  const connected = await thawed(t);
  const { guest } = connected;
  let nowMs = performance.now();
  const clock = t.mock.method(performance, 'now', () => nowMs++);
  const lines = range(6000).map((index) => output('a\n', 2 * index));
  for (let at = 0; at < lines.length; at += 1000) guest.sendEvent(...lines.slice(at, at + 1000));
  assert.ok((await poll(connected)).log.text.length < 2000);
  assert.ok(guest.socket.readableLength > 0);

  clock.mock.restore();
  await until('all is read', async () => (await poll(connected)).log.text === 'a\n'.repeat(6000));
});
