import assert from 'node:assert/strict';
import { Duplex } from 'node:stream';
import { test } from 'node:test';
import { encodeFrame, FrameReader, MAX_FRAME_BYTES } from '#dist/hosts/guest/channel/released/framing.js';
import { ReleasedLink } from '#dist/hosts/guest/channel/released/link.js';
import { IDLE_STATUS } from '#dist/schemas/guest/agent-requests.js';

const THAW = { timeMs: 0, agent: null, env: {}, memoryMib: 64 };

/** A connection whose guest end the test plays. */
function connection() {
  const reader = new FrameReader();
  const calls = [];
  const socket = new Duplex({
    read() {},
    write(data, _encoding, done) {
      calls.push(...reader.push(data).filter(Boolean));
      done();
    },
  });
  return {
    socket,
    calls,
    answer: (index, result = {}) => socket.push(encodeFrame({ id: calls.at(index).id, result })),
  };
}

async function thawedLink(t) {
  const onBroken = t.mock.fn();
  const link = new ReleasedLink(onBroken);
  const guest = connection();
  link.attach(guest.socket);
  const thawed = link.thaw(THAW);
  guest.answer(0);
  await thawed;
  return { link, guest, onBroken };
}

test('frames are read wherever the stream is cut, and a stump costs only itself', () => {
  const bytes = Buffer.from(`{"cut off\n${encodeFrame({ a: 'zoë\n' })}\n${encodeFrame({ b: 1 })}`);
  for (let cut = 0; cut <= bytes.length; cut++) {
    const reader = new FrameReader();
    assert.deepEqual(
      [...reader.push(bytes.subarray(0, cut)), ...reader.push(bytes.subarray(cut))],
      [undefined, { a: 'zoë\n' }, undefined, { b: 1 }],
    );
  }
});

test('a line without an end is dropped at the limit', () => {
  const reader = new FrameReader();
  assert.deepEqual(reader.push(Buffer.alloc(MAX_FRAME_BYTES + 1, 'x')), [undefined]);
  assert.deepEqual(reader.push(Buffer.from('{"still":"that line"}\n{}\n')), [{}]);
});

test('a call that a capture cut off is sent again behind the thaw, and none is sent while frozen', async (t) => {
  const { link, guest, onBroken } = await thawedLink(t);
  const before = link.request('cancel', { key: 'before' });
  const frozen = link.freeze();
  const during = link.request('cancel', { key: 'during' });
  guest.answer(-1, {
    status: IDLE_STATUS,
    open: [],
    requests: [],
    log: { from: 0, end: 0, text: '' },
    isResuming: false,
  });
  await frozen;
  assert.deepEqual(
    guest.calls.map(({ method }) => method),
    ['thaw', 'cancel', 'freeze'],
  );

  const next = connection();
  link.attach(next.socket);
  const thawed = link.thaw(THAW);
  assert.deepEqual(
    next.calls.map(({ params }) => params.key),
    [undefined, 'before', 'during'],
  );
  next.answer(0);
  next.answer(2);
  next.answer(1);
  assert.deepEqual(await Promise.all([thawed, before, during]), [undefined, {}, {}]);
  assert.equal(onBroken.mock.callCount(), 0);
});

const MISDEEDS = {
  'sends garbage': (guest) => guest.socket.push('garbage\n'.repeat(1000)),
  'gives an answer of the wrong shape': (guest) => guest.answer(-1, 'zero'),
  'closes the channel': (guest) => guest.socket.destroy(),
};
for (const [misdeed, commit] of Object.entries(MISDEEDS)) {
  test(`a guest that ${misdeed} breaks its own link, once`, async (t) => {
    const { link, guest, onBroken } = await thawedLink(t);
    const call = link.request('cancel', { key: 'a' });
    commit(guest);
    await assert.rejects(call, { code: 'machine_failed' });
    await assert.rejects(link.freeze(), { code: 'machine_failed' });
    assert.equal(onBroken.mock.callCount(), 1);
  });
}

test('a guest that does not answer a freeze gives a time-out', async (t) => {
  const { link } = await thawedLink(t);
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const frozen = link.freeze();
  t.mock.timers.tick(60_000);
  await assert.rejects(frozen, { code: 'timeout', message: /"freeze" within 60 s/ });
});
