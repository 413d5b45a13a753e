import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SET_ASIDE } from '#dist/schemas/guest/agent-requests.js';
import { restored, Rig } from './rig.js';

const THAWED = { type: 'thawed', agent: 'a' };
const DELIVER = { type: 'deliver', key: 'k', id: 'm', attempt: 1, timeoutMs: 60_000 };
const FORGET = { type: 'forget', key: 'k' };

/** Its agent has taken a message. */
function inTurn() {
  const rig = new Rig();
  rig.take(THAWED);
  rig.call('GET /next');
  rig.take(DELIVER);
  return rig;
}

test('a cancel ends the calls of its message, which the host will never answer', () => {
  const rig = inTurn();
  const sent = rig.call('POST /chunk/m');
  rig.take(FORGET);
  assert.deepEqual([sent(), rig.state.calls], ['cancelled', []]);
});

for (const [stops, launches] of [
  [true, 1],
  [false, 2],
]) {
  test(`an agent that ${stops ? 'stops at a cancel goes on' : 'ignores a cancel is restarted'}`, () => {
    const rig = inTurn();
    rig.take(FORGET);
    if (stops) rig.call('GET /next');
    rig.pass(10_000);
    assert.equal(rig.count('launch'), launches);
  });
}

test('a reply is answered only once the worker has stored it', () => {
  const rig = inTurn();
  const reply = rig.call('POST /reply/m', 'hello');
  assert.equal(reply(), undefined);
  rig.take(FORGET);
  assert.equal(reply(), 204);
});

for (const when of ['before', 'after'])
  test(`a message whose handler ends ${when} the worker has set it aside starts again when it comes back`, () => {
    const rig = inTurn();
    const wait = rig.call('POST /wait/m?key=go&aside=true');
    rig.answerAll(SET_ASIDE);
    if (when === 'after') rig.take(FORGET);
    assert.deepEqual([rig.call('POST /fail/m')(), wait()], ['conflict', 'cancelled']);
    rig.take(FORGET);
    const next = rig.call('GET /next');
    rig.take({ ...DELIVER, returns: 1 });
    assert.equal(next(), 200);
  });

/** A rollback has cancelled a handler that ran beside a `GET /next`, and its message has been delivered anew. */
function redelivered({ hasReturned }) {
  const rig = inTurn();
  const next = rig.call('GET /next');
  rig.call('POST /wait/m?key=go&aside=true');
  rig.answerAll(SET_ASIDE);
  rig.take(FORGET);
  if (hasReturned) {
    rig.take({ ...DELIVER, returns: 1 });
    rig.answerAll({ timedOut: false });
  }
  rig.take(restored('rollback', { cancelTurn: true }));
  rig.take(THAWED);
  rig.take({ ...DELIVER, returns: 1 });
  return { rig, next };
}

for (const hasReturned of [false, true]) {
  const when = hasReturned ? 'after its wait' : 'while set aside';

  test(`a handler that was cancelled ${when} cannot act or answer for its message's next run`, () => {
    const { rig, next } = redelivered({ hasReturned });
    assert.deepEqual([rig.call('POST /chunk/m')(), next()], ['cancelled', undefined]);
    assert.deepEqual([rig.call('POST /reply/m', 'stale')(), next()], [204, 200]);
    assert.deepEqual([rig.state.turn.phase, rig.state.turn.outcome], ['taken', null]);
  });

  test(`a handler that was cancelled ${when} and never ends holds up its message for one time-out`, () => {
    const { rig } = redelivered({ hasReturned });
    rig.pass(DELIVER.timeoutMs);
    assert.deepEqual([rig.state.turn.outcome.code, rig.count('launch')], ['timeout', 2]);
    const next = rig.call('GET /next');
    rig.take({ ...DELIVER, returns: 1, attempt: 2 });
    assert.equal(next(), 200);
  });
}

test('an agent that sets nothing aside need not answer a cancelled message to get it again', () => {
  const rig = inTurn();
  rig.take(FORGET);
  const next = rig.call('GET /next');
  rig.take(DELIVER);
  assert.equal(next(), 200);
});

test("the time in which a guest had no worker does not count toward a message's time-out", () => {
  const rig = inTurn();
  rig.pass(50_000);
  rig.nowMs += 3_600_000;
  rig.take({ type: 'recalled' });
  rig.take(DELIVER);
  rig.pass(9999);
  assert.equal(rig.state.turn.outcome, null);
  rig.pass(1);
  assert.equal(rig.state.turn.outcome.code, 'timeout');
});

test('an effect cannot be begun twice at once in one VM', () => {
  const rig = inTurn();
  const first = rig.call('POST /effects/charge');
  assert.equal(rig.call('POST /effects/charge')(), 'conflict');
  rig.answerAll({ state: 'new' });
  assert.deepEqual([first(), rig.call('POST /effects/charge')()], [200, 'conflict']);
});

test("a fork can neither finish its parent's effect nor try it again, and has no network until it gives that up", () => {
  const rig = inTurn();
  rig.call('POST /effects/charge');
  rig.answerAll({ state: 'new' });
  assert.deepEqual(rig.take(restored('fork')), [{ do: 'forgetOutput' }, { do: 'setRoute', isOpen: false }]);
  rig.take(THAWED);
  assert.equal(rig.call('PUT /effects/charge')(), 'interrupted');
  const release = rig.call('DELETE /effects/charge');
  assert.deepEqual(rig.outputs.at(-1), { do: 'setRoute', isOpen: true });
  rig.answerAll();
  assert.equal(release(), 'cancelled');
});

test('a message waits for the resume hooks, but not for a listener that has left that notice out', () => {
  for (const [query, isDisconnected, waits] of [
    ['', false, true],
    ['?only=cancel,disconnect', false, false],
    ['?only=cancel,disconnect', true, true],
  ]) {
    const rig = new Rig();
    rig.call(`GET /lifecycle${query}`);
    const next = rig.call('GET /next');
    for (const input of [restored('wake', { isDisconnected }), THAWED, DELIVER]) rig.take(input);
    assert.equal(next(), waits ? undefined : 200);
    rig.call('POST /ack/1');
    assert.equal(next(), 200);
  }
});

for (const [reason, expected] of [
  ['wake', 200],
  ['recover', undefined],
]) {
  test(`at a restore to ${reason}, an effect's answer that the resume hooks had kept back is ${expected ? 'passed on' : 'asked for again'}`, () => {
    const rig = inTurn();
    const acknowledge = () => rig.state.acks.forEach(({ ack }) => rig.call(`POST /ack/${ack}`));
    rig.call('GET /lifecycle');
    rig.take(restored('wake', { generation: { token: 'first', counter: 1 } }));
    rig.take(THAWED);
    const begun = rig.call('POST /effects/charge');
    rig.answerAll({ state: 'new' });
    assert.equal(begun(), undefined);

    rig.take(restored(reason));
    rig.take(THAWED);
    acknowledge();
    assert.equal(begun(), expected);
    assert.deepEqual(
      rig.state.calls.map(({ answer }) => answer),
      expected ? [] : [undefined],
    );
  });
}

test('only a few calls may wait for a standing reply, as they are all answered at once', () => {
  const rig = inTurn();
  rig.take({ type: 'recalled' });
  const reads = Array.from({ length: 9 }, () => rig.call('GET /reply/m'));
  rig.take(DELIVER);
  assert.deepEqual(
    reads.map((read) => read()),
    [...Array(8).fill(200), 'queue_full'],
  );
});
