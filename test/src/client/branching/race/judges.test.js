import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { loopJudge, modelJudge } from 'torpor';
import { range } from '../../../../support/until.js';

const BRANCH = { name: 'branch', signal: new AbortController().signal };
const turnsOf = (outputs) =>
  outputs.map((output, index) =>
    typeof output === 'string' ? { index, input: 'npm test', output } : { index, ...output },
  );

/** The turn at which it stops them, from 1, and why. */
function verdictOn(outputs) {
  const [judge, turns] = [loopJudge(), turnsOf(outputs)];
  for (const count of range(turns.length)) {
    const reason = judge(turns.slice(0, count).slice(-64), BRANCH);
    if (reason) return `${count} ${reason}`;
  }
  return undefined;
}

test('a loop is seen through times, ids and colours, also when it has several turns', () => {
  const noisy = (n) =>
    `\x1b[3${n}m2026-01-0${n}T10:00:0${n}Z attempt ${n}: 1 failed in ${n}.5s at 0x7f00${n}abc /tmp/tmp${n}x`;
  assert.equal(verdictOn(range(5).map(noisy)), '3 looping: the same turn 3 times in a row');
  assert.equal(verdictOn([...'xyababab']), '8 looping: the same 2 turns 3 times in a row');
  assert.equal(verdictOn([...'abcacbabcbacabca']), '15 stalled: nothing new in 12 turns');
});

test('progress is not a loop', () => {
  assert.equal(verdictOn(range(80).map((n) => `${80 - n} failed`)), undefined);
  assert.equal(verdictOn(range(80).map((n) => ({ input: `touch ${n}`, output: '' }))), undefined);
  assert.equal(
    verdictOn(range(30).flatMap((n) => [{ input: `edit ${n}`, output: 'ok' }, '1 failed'])),
    undefined,
  );
  assert.throws(() => loopJudge({ repeat: 2 }), { message: /unknown field "repeat"/ });
});

test('a model is asked about the last turns, and one that fails stops nothing', async (t) => {
  const asked = [];
  const answers = [
    'Hm {x}. ```json\n{"stop": true, "reason": "off task"}\n```',
    '{"stop": false}',
    'I cannot say',
    500,
    'silence',
  ];
  const answer = async (request, response) => {
    asked.push({ url: request.url, key: request.headers.authorization, body: await json(request) });
    const content = answers.shift();
    if (content === 500) response.writeHead(500).end();
    else if (content !== 'silence')
      response.end(JSON.stringify({ choices: [{ message: { role: 'assistant', content } }] }));
  };
  const server = createServer((request, response) => void answer(request, response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  const errors = [];
  const settings = {
    baseUrl: `http://127.0.0.1:${server.address().port}/v1/`,
    model: 'small',
    apiKey: 'key\n',
    onError: (error) => errors.push(error.message),
  };
  const [judge, turns] = [modelJudge({ ...settings, every: 2 }), turnsOf(range(10).map(String))];

  assert.equal(await judge(turns.slice(0, 9), BRANCH), undefined);
  assert.equal(await judge(turns, BRANCH), 'off task');
  const [{ url, key, body }] = asked;
  assert.deepEqual([url, key, body.model], ['/v1/chat/completions', 'Bearer key', 'small']);
  assert.deepEqual(
    JSON.parse(body.messages[1].content).map(({ output }) => output),
    range(10).slice(2).map(String),
  );
  for (const each of [judge, judge, judge, modelJudge({ ...settings, timeout: '100ms' })])
    assert.equal(await each(turns, BRANCH), undefined);
  assert.deepEqual(
    errors.map((error) => /\((.*)\)/.exec(error)[1]),
    ['its answer has no verdict', 'status 500', 'no answer within 100ms'],
  );
});
