// Setting a message aside, in each library, against the supervisor's own code as `torpor try` runs it.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { LocalAgent } from '#dist/hosts/tools/try/local-agent.js';
import { CALLERS } from '../../../support/contract.js';
import { range, until } from '../../../support/until.js';

async function start(t, command) {
  const heard = [];
  const settings = {
    env: {},
    secrets: {},
    timeout: '1m',
    maxAttempts: 2,
    untilRoom: () => Promise.resolve(),
  };
  const agent = await LocalAgent.start({ command, ...settings, onOutput: (output) => heard.push(output) });
  t.after(() => agent.close());
  let count = 0;
  const send = (...steps) => (agent.send(Buffer.from(JSON.stringify(steps))), `m${++count}`);
  const outcome = async (id) => {
    const found = await until(`${id} ends`, () => heard.find((each) => each.id === id));
    return found.kind === 'reply' ? JSON.parse(String(found.data)) : found;
  };
  const log = () => heard.flatMap(({ kind, text }) => (kind === 'log' ? text : [])).join('');
  return { agent, send, outcome, log };
}

for (const [language, command] of Object.entries(CALLERS)) {
  describe(`the ${language} library`, () => {
    test('answers later messages first, and each that it set aside when its signal comes', async (t) => {
      const { agent, send, outcome, log } = await start(t, command);
      const waiting = range(12).map((number) => send(['aside', `key-${number}`]));
      assert.deepEqual((await outcome(send())).seen, ['m13']);
      for (const index of [3, 0, 11, 1, 2, 10, 9, 8, 4, 5, 6, 7]) {
        agent.signal(`key-${index + 1}`, index);
        assert.deepEqual((await outcome(waiting[index])).results, [[false, index]]);
        assert.equal((await outcome(send())).seen.at(-2), waiting[index]);
      }
      assert.equal(log(), '');
    });

    test('sets a message aside twice, and ends a wait at its time-out or with an early signal', async (t) => {
      const { agent, send, outcome } = await start(t, command);
      agent.signal('early', 'yes');
      const { results } = await outcome(send(['aside', 'early'], ['aside', 'never', '1ms']));
      assert.deepEqual(results, [
        [false, 'yes'],
        [true, null],
      ]);
    });

    test('drops the handler of a cancelled message quietly, and keeps its process', async (t) => {
      const { agent, send, outcome, log } = await start(t, command);
      const waiting = send(['aside', 'key']);
      const { pid } = await outcome(send());
      agent.cancel();
      assert.equal((await outcome(waiting)).code, 'cancelled');
      agent.signal('key', 'late');
      assert.deepEqual(await outcome(send()), {
        results: [],
        seen: ['m2', 'm3'],
        sender: 'unknown nats',
        pid,
      });
      assert.equal(log(), '');
    });

    test('runs a handler again from its start if the agent crashed meanwhile', async (t) => {
      const { agent, send, outcome } = await start(t, command);
      const waiting = send(['aside', 'key']);
      await outcome(send(['crashOnce']));
      agent.signal('key', 'yes');
      assert.deepEqual((await outcome(waiting)).results, [[false, 'yes']]);
    });

    test('is told that it cannot call other agents here', async (t) => {
      const { send, outcome } = await start(t, command);
      const { results } = await outcome(send(['try', 'spawn', {}]));
      assert.equal(results[0].code, 'unsupported');
      assert.match(results[0].message, /torpor up/);
    });
  });
}

test("Python's handlers return to the main thread once nothing is set aside", async (t) => {
  const { agent, send, outcome } = await start(t, CALLERS.python);
  const waiting = send(['aside', 'key']);
  assert.deepEqual((await outcome(send(['isMain']))).results, [false]);
  agent.signal('key');
  await outcome(waiting);
  // The other thread had already asked for this one.
  await outcome(send());
  for (const id of [send(['isMain']), send(['isMain'])])
    assert.deepEqual((await outcome(id)).results, [true]);
});

test('sys.exit() in a later thread ends the Python agent, as it does in the first', async (t) => {
  const { send, outcome } = await start(t, CALLERS.python);
  send(['aside', 'key']);
  assert.deepEqual((await outcome(send(['exitOnce'], ['attempt']))).results, [null, 2]);
});
