// The supervisor's core, with the test as both the host and the agent.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Core } from '#dist/hosts/guest/supervisor/core.js';

const EFFECT = { key: 'charge', scope: 'vm' };

/** Its agent has taken a message. */
function inTurn(t) {
  t.mock.timers.enable({ apis: ['setTimeout', 'setInterval'] });
  const launch = t.mock.fn(() => ({ exited: new Promise(() => {}), kill() {} }));
  const core = new Core({ launch, hasOtherWork: () => false, setNetwork() {}, onLog() {} });
  core.agent.configure({ agent: { id: 'a', command: ['a'] }, env: {} });
  core.turns.wait({ give() {}, drop() {} });
  void core.deliver({ key: 'k', id: 'm', attempt: 1, headers: [], body: '', timeoutMs: null });
  const served = (call, result) => {
    core.answer(core.requests.open.map(({ ref }) => ({ ref, result })));
    return call;
  };
  const begin = () => core.effects.begin(EFFECT, undefined, new AbortController().signal);
  return { core, launch, served, begin };
}

test('a cancel ends the calls of its message, which the host will never answer', async (t) => {
  const { core } = inTurn(t);
  const sent = core.requests.add('k', { op: 'chunk', index: 0, attempt: 1, body: '' });
  core.turns.cancel('command');
  await assert.rejects(sent, { code: 'cancelled' });
  assert.deepEqual(core.report().open, []);
});

for (const [stops, starts] of [
  [true, 1],
  [false, 2],
]) {
  test(`an agent that ${stops ? 'stops at a cancel goes on' : 'ignores a cancel is restarted'}`, (t) => {
    const { core, launch } = inTurn(t);
    core.turns.cancel('command');
    if (stops) core.turns.wait({ give() {}, drop() {} });
    t.mock.timers.tick(10_000);
    assert.equal(launch.mock.callCount(), starts);
  });
}

test('an effect cannot be begun twice at once in one VM', async (t) => {
  const { served, begin } = inTurn(t);
  const first = begin();
  await assert.rejects(begin(), { code: 'conflict' });
  await served(first, { state: 'new' });
  await assert.rejects(begin(), { code: 'conflict' });
});

test("a fork can neither finish its parent's effect nor try it again", async (t) => {
  const { core, served, begin } = inTurn(t);
  await served(begin(), { state: 'new' });
  core.restored({ generation: { token: 'a', counter: 1 }, reason: 'fork', cancelTurn: true }, 0);
  await assert.rejects(core.effects.finish(EFFECT, 'no network'), { code: 'interrupted' });
  await served(assert.rejects(core.effects.release(EFFECT, false), { code: 'cancelled' }));
});
