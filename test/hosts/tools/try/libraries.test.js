// Both libraries against the supervisor's own code, as `torpor try` runs it.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { LocalAgent } from '#dist/hosts/tools/try/local-agent.js';
import { CONTRACT } from '../../../support/contract.js';
import { folderFor } from '../../../support/folders.js';
import { Payments } from '../../../support/payments.js';
import { until } from '../../../support/until.js';

async function start(t, command, options = {}) {
  const heard = [];
  const settings = {
    env: {},
    secrets: {},
    timeout: '1m',
    maxAttempts: 2,
    untilRoom: () => Promise.resolve(),
    ...options,
  };
  const agent = await LocalAgent.start({ command, ...settings, onOutput: (output) => heard.push(output) });
  t.after(() => agent.close());
  const texts = (kind) =>
    heard.filter((each) => each.kind === kind).map(({ data, text }) => text ?? String(data));
  let sent = 0;
  const ask = async (order) => {
    const index = sent++;
    agent.send(Buffer.from(JSON.stringify(order)));
    const outcome = await until('it is answered', () => heard.filter(({ id }) => id !== undefined)[index]);
    return outcome.kind === 'reply' ? JSON.parse(String(outcome.data)) : outcome;
  };
  return { agent, ask, texts };
}

async function servePayments(t) {
  const payments = new Payments();
  const server = createServer(payments.handle).listen(0, '127.0.0.1');
  t.after(() => server.close().closeAllConnections());
  await once(server, 'listening');
  return { payments, address: `127.0.0.1:${server.address().port}` };
}

for (const [language, command] of Object.entries(CONTRACT)) {
  describe(`the ${language} library`, () => {
    test('streams, publishes, and runs its hooks before the next message', async (t) => {
      const { agent, ask, texts } = await start(t, command);
      await ask({ order: 'stream', parts: ['zo', 'ë'] });
      await ask({ order: 'publish', text: 'unasked' });
      assert.deepEqual([texts('chunk'), texts('outbox')], [['zo', 'ë'], ['unasked']]);
      await agent.sleep();
      const { notices } = await ask({ order: 'state' });
      assert.deepEqual(
        notices.map(({ type, reason }) => `${type} ${reason}`),
        ['resume create', 'suspend command', 'resume wake'],
      );
      assert.notEqual(notices[0].token, notices[2].token);
    });

    test('waits for a signal, even one that came early or to an earlier attempt, or for a time-out', async (t) => {
      const { agent, ask } = await start(t, command);
      const key = 'approve/zoë & co?';
      agent.signal(key, { by: 'early' });
      assert.deepEqual((await ask({ order: 'wait', key })).result.data, { by: 'early' });
      assert.equal((await ask({ order: 'wait', key, timeout: '0.01 Seconds' })).result.timedOut, true);
      const answered = ask({ order: 'wait', key, thenCrash: true });
      assert.equal(await agent.settled(), key);
      agent.signal(key, 7);
      const { result, attempt } = await answered;
      assert.deepEqual([result.data, attempt], [7, 2]);
    });

    test('stops a handler at a cancel and at a time-out, and keeps its memory', async (t) => {
      const { agent, ask, texts } = await start(t, command, { timeout: '3s', maxAttempts: 1 });
      const { pid } = await ask({ order: 'state' });
      const answered = ask({ order: 'hang' });
      await until('it has begun', () => texts('chunk').length === 1);
      agent.cancel();
      assert.equal((await answered).code, 'cancelled');
      assert.equal((await ask({ order: 'hang' })).code, 'timeout');
      const after = await ask({ order: 'state' });
      assert.equal(after.pid, pid);
      assert.deepEqual(
        after.notices.slice(1).map(({ id, reason }) => [id, reason]),
        [
          ['m2', 'command'],
          ['m3', 'timeout'],
        ],
      );
    });

    test('gives each message its own effects, and performs one of a whole life once', async (t) => {
      const { payments, address } = await servePayments(t);
      const { ask } = await start(t, command);
      const numbers = [];
      for (const lifelong of [false, false, true, true])
        numbers.push((await ask({ order: 'pay', address, lifelong })).result.number);
      assert.deepEqual(numbers, [1, 2, 3, 3]);
      assert.equal(new Set(payments.charges).size, 3);
    });

    test('reconciles an effect whose answer was lost, and without a way to, fails for good', async (t) => {
      const { payments, address } = await servePayments(t);
      const { ask } = await start(t, command);
      const cutOff = async (order, charges) => {
        const stalled = payments.stallNext({ charges });
        const answered = ask({ order: 'pay', address, ...order });
        (await stalled).destroy();
        return answered;
      };
      assert.deepEqual((await cutOff({}, true)).result, { number: 1 });
      assert.deepEqual((await cutOff({}, false)).result, { number: 2 });
      assert.match(
        (await cutOff({ reconciles: false }, true)).message,
        /"m3\/charge" was begun, and may have happened/,
      );
      assert.equal(payments.charges.length, 3);
    });

    test('sets, lists and deletes timers, and says what is wrong with a schedule', async (t) => {
      const { ask, texts } = await start(t, command, { maxAttempts: 1 });
      await ask({ order: 'setTimer', key: 'daily', when: { cron: '0 9 * * *', timezone: 'Asia/Tokyo' } });
      assert.match((await ask({ order: 'timers' })).result[0].dueAt, /T00:00:00/);
      await ask({ order: 'deleteTimer', key: 'daily' });
      assert.deepEqual((await ask({ order: 'timers' })).result, []);
      assert.match(
        (await ask({ order: 'setTimer', key: 'k', when: { cron: 'often' } })).message,
        /Use a pattern such as/,
      );
      await ask({ order: 'setTimer', key: 'soon ë', when: { in: '0s 10ms' } });
      assert.equal(JSON.parse(await until('it rings', () => texts('outbox')[0])).timer, 'soon ë');
    });

    test('keeps a secret out of its failure and its log, and honours "retry"', async (t) => {
      const { ask, texts } = await start(t, command, { secrets: { key: 'hunter2-hunter2' } });
      assert.equal((await ask({ order: 'secret', name: 'key' })).result, 'hunter2-hunter2');
      assert.match(
        (await ask({ order: 'fail', secret: 'key', retry: false })).message,
        /told to fail \[secret\]$/,
      );
      assert.match((await ask({ order: 'secret', name: '../name' })).message, /no secret named/);
      const log = await until(
        'both are logged',
        () => /no secret named/.test(texts('log').join('')) && texts('log').join(''),
      );
      assert.equal(log.match(/told to fail \[secret\]/g).length, 1);
    });

    test('is started again after a crash, more slowly each time', async (t) => {
      const { ask, texts } = await start(t, command, { maxAttempts: 3 });
      assert.equal((await ask({ order: 'crash' })).code, 'agent_crashed');
      assert.deepEqual((await ask({ order: 'state' })).seen, ['m2']);
      assert.deepEqual(
        texts('log')
          .join('')
          .match(/again in [\d.]+/g),
        ['again in 0.1', 'again in 0.2', 'again in 0.4'],
      );
    });
  });
}

test("a wait does not count toward its message's timeout", async (t) => {
  const { ask } = await start(t, CONTRACT.python, { timeout: '3s', maxAttempts: 1 });
  assert.equal((await ask({ order: 'wait', key: 'k', timeout: '3500ms' })).result.timedOut, true);
});

test('the Python library takes a timedelta as a duration', async (t) => {
  const program = `import datetime, torpor_agent as agent
def handle(message):
    message.set_timer("t", every=datetime.timedelta(hours=1, minutes=30))
    return [agent.timers()[0]["every"], message.wait("k", datetime.timedelta(milliseconds=1)).timed_out]
agent.serve(handle)`;
  const { ask } = await start(t, ['python3', '-c', program]);
  assert.deepEqual(await ask({}), ['90m', true]);
});

test("an effect's result that is nested too deeply fails its message for good, and the agent goes on", async (t) => {
  const program = `import json, torpor_agent as agent
agent.serve(lambda message: len(message.effect("e", lambda _: json.loads("[" * message.json() + "]" * message.json()))))`;
  const { ask } = await start(t, ['python3', '-c', program]);
  assert.match(
    (await ask(257)).message,
    /"m1\/e", which has happened, is nested deeper than the limit of 256/,
  );
  assert.equal(await ask(256), 1);
});

const LATE_HOOK = {
  node: [
    ...['node', '-e'],
    `const torpor = require('torpor/agent'), heard = [];
    torpor.serve((message) => (message.json() === 'add' && torpor.onResume(({ reason }) => heard.push(reason)), heard));`,
  ],
  python: [
    ...['python3', '-c'],
    `import torpor_agent as torpor
heard = []
@torpor.serve
def handle(message):
    if message.json() == "add": torpor.on_resume(lambda notice: heard.append(notice.reason))
    return heard`,
  ],
};
for (const [language, command] of Object.entries(LATE_HOOK)) {
  test(`in ${language}, a hook that a handler adds hears the next wake, and no earlier one`, async (t) => {
    const { agent, ask } = await start(t, command);
    await ask('before');
    await agent.sleep();
    await ask('add');
    await agent.sleep();
    assert.deepEqual(await ask('after'), ['wake']);
  });
}

test('a message that waits for the agent, or is in progress, is handled once after a sleep', async (t) => {
  const gate = join(await folderFor(t), 'gate');
  const script = `import os, time, torpor_agent as torpor
while not os.path.exists(${JSON.stringify(gate)}): time.sleep(0.02)
heard = []
@torpor.serve
def handle(message):
    heard.append(message.json())
    if message.json() == "wait": message.wait("go")
    return heard`;
  const { agent, ask } = await start(t, ['python3', '-c', script]);
  const early = ask('early');
  await agent.sleep();
  await writeFile(gate, '');
  assert.deepEqual(await early, ['early']);

  const waiting = ask('wait');
  assert.equal(await agent.settled(), 'go');
  await agent.sleep();
  agent.signal('go', null);
  assert.deepEqual(await waiting, ['early', 'wait']);
});
