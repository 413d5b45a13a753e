import assert from 'node:assert/strict';
import { test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { until } from '../../../support/until.js';

export function testCalls(world, startPuppet) {
  test('a message has its headers, and its answer its type', async () => {
    const run = await startPuppet();
    const headers = await run('answer = headers', { id: 'first', headers: { 'X-Name': 'Zoë' } });
    const { generation } = await world.client.get('vm');
    assert.deepEqual(
      ['Id', 'Attempt', 'Generation', 'Generation-Counter', 'Replay'].map(
        (name) => headers[`Torpor-${name}`],
      ),
      ['first', '1', generation.token, String(generation.counter), undefined],
    );
    assert.equal(Buffer.from(headers['X-Name'], 'latin1').toString(), 'Zoë');

    const answering = `is_answered = True
statuses = [brief("POST", "/reply/" + id, b"\\0\\xff", {"Content-Type": "image/x"}), brief("POST", "/reply/" + id)]`;
    const reply = await world.client.send('vm', answering);
    assert.deepEqual([...reply.data], [0, 255]);
    assert.equal(reply.contentType, 'image/x');
    assert.deepEqual(await run('answer = statuses'), [204, '409 conflict']);
    assert.deepEqual(await run('answer = [read("/run/torpor/" + name) for name in ("name", "generation")]'), [
      'vm',
      generation.token,
    ]);
  });

  test('a bad call is refused with its code, and the message goes on', async () => {
    const run = await startPuppet();
    const refusals = {
      '"GET", "/nothing"': '404 not_found',
      '"GET", "/reply/" + id': '404 not_found',
      '"POST", "/reply/other"': '409 conflict',
      '"POST", "/chunk/other"': '409 conflict',
      '"POST", "/outbox", "x", {"Torpor-Id": "other"}': '409 conflict',
      '"POST", "/wait/" + id': '400 invalid_request',
      '"POST", "/wait/" + id + "?key=k&timeout=soon"': '400 invalid_request',
      '"PUT", "/holds/a?ttl=2h"': '400 invalid_request',
      '"PUT", "/holds/a%"': '400 invalid_request',
      '"PUT", "/holds/" + "k" * 257': '400 invalid_request',
      '"POST", "/effects/a?scope=world"': '400 invalid_request',
      '"PUT", "/effects/a", "not json"': '400 invalid_request',
      '"PUT", "/timers/a?cron=often"': '400 invalid_request',
      [`"POST", "/chunk/" + id, b"x" * ${LIMITS.chunkBytes + 1}`]: '413 too_large',
      [`"POST", "/outbox", b"x" * ${LIMITS.outboxBytes + 1}`]: '413 too_large',
      '"POST", "/outbox", b"x" * 3_000_000': '413 too_large',
      [`"PUT", "/timers/a?in=1h", b"x" * ${LIMITS.timerBytes + 1}`]: '413 too_large',
    };
    const calls = Object.keys(refusals).map((call) => `brief(${call})`);
    assert.deepEqual(await run(`answer = [${calls}]`), Object.values(refusals));
    const holds = await run(
      `answer = [brief("PUT", f"/holds/{n}") for n in range(${LIMITS.holds + 1})][-2:]`,
    );
    assert.deepEqual(holds, [204, '429 queue_full']);
  });

  test('a failure is tried again unless it says not to, and an answer that is too large fails', async () => {
    const run = await startPuppet({ maxAttempts: 2, secrets: ['key'] });
    const fail = (query) =>
      `is_answered = True; call("POST", "/fail/" + id + "${query}", headers["Torpor-Attempt"] + read("/run/torpor/secrets/key"))`;
    await assert.rejects(run(fail('')), { code: 'agent_failed', message: /2\[secret\]/ });
    await assert.rejects(run(fail('?retry=false')), { code: 'agent_failed', message: /1\[secret\]/ });
    for (const bytes of [LIMITS.replyBytes + 1, 3_000_000]) {
      const large = `is_answered = True; refusal = brief("POST", "/reply/" + id, b"x" * ${bytes})`;
      await assert.rejects(run(large), { code: 'too_large' });
      assert.equal(await run('answer = refusal'), '413 too_large');
    }
  });

  test('HTTP/1.0, pipelining, chunked bodies and "Expect" all work', async () => {
    const run = await startPuppet();
    const [old, pipelined, chunked, expecting, garbage] = await run(`
close = "Connection: close\\r\\n\\r\\n"
with connect() as asking:
    asking.sendall(b"POST /outbox HTTP/1.1\\r\\nExpect: 100-continue\\r\\nContent-Length: 1\\r\\n" + close.encode())
    expecting = asking.recv(1000).decode()
    asking.sendall(b"2")
    expecting += asking.makefile().read()
answer = [
    raw("GET /timers HTTP/1.0\\r\\n\\r\\n"),
    raw("GET /timers HTTP/1.1\\r\\n\\r\\nDELETE /holds/a HTTP/1.1\\r\\n\\r\\nGET /no", "ne HTTP/1.1\\r\\n" + close),
    raw("POST /outbox HTTP/1.1\\r\\ntransfer-encoding: Chunked\\r\\n" + close + "2;a=b\\r\\n[1\\r", "\\nA\\r\\n,234567890\\r\\n1\\r\\n]\\r\\n0\\r\\n\\r\\n"),
    expecting,
    raw("hello\\r\\n\\r\\n"),
]`);
    const statuses = (text) => [...text.matchAll(/HTTP\/1\.1 (\d+)/g)].map(([, status]) => Number(status));
    assert.deepEqual([old, pipelined, chunked, expecting, garbage].map(statuses), [
      [200],
      [200, 204, 404],
      [204],
      [100, 204],
      [400],
    ]);
    assert.match(old, /\r\n\r\n\[\]\n$/);
    assert.deepEqual(await world.outbox('vm'), [2, [1, 234567890]]);
  });

  test('chunks come in order before the reply', async () => {
    const run = await startPuppet();
    const chunks = [];
    const onChunk = (chunk) => chunks.push(chunk.text());
    const statuses = await run('answer = [brief("POST", "/chunk/" + id, text) for text in "abc"]', {
      onChunk,
    });
    assert.deepEqual([statuses, chunks.join('')], [[204, 204, 204], 'abc']);
  });

  test('an effect is new, then unknown or done, and its first result stands', async () => {
    const run = await startPuppet();
    const steps = await run(`
def step(method, body=None, query=""):
    status, _, found = call(method, "/effects/a%2F%C3%AB" + query, body)
    return [status, found.get("state") or found["code"], found.get("result")] if found else status
answer = [step("POST"), step("POST"), step("DELETE"), step("POST"), step("DELETE", query="?done=false"), step("POST"),
          step("PUT", "[1]"), step("PUT", "2"), step("POST"), step("POST", query="?scope=family")]`);
    const begun = (state) => [200, state, null];
    const done = [200, 'done', [1]];
    assert.deepEqual(steps, [
      ...[begun('new'), [409, 'conflict', null], 204, begun('unknown'), 204, begun('new')],
      ...[done, done, done, begun('new')],
    ]);
    assert.ok((await world.client.listEffects('vm')).some(({ key }) => key === 'a/ë'));
  });

  test('a timer sends its body with its key, and can be listed and deleted', async () => {
    const run = await startPuppet();
    const listed = await run(`
call("PUT", "/timers/later?every=1h")
answer = [timer["key"] for timer in call("GET", "/timers")[2]]
call("DELETE", "/timers/later")
answer += call("GET", "/timers")[2]
call("PUT", "/timers/soon?in=1s", 'call("POST", "/outbox", json.dumps(headers["Torpor-Timer"]))')`);
    assert.deepEqual([listed, await world.outbox('vm', 1)], [['later'], ['soon']]);
  });

  test('a wait ends at its signal, through a sleep, or at its time-out, and a message has one at a time', async () => {
    const run = await startPuppet({ keepalive: '1s', timeout: '20s' });
    assert.deepEqual(await run('answer = call("POST", f"/wait/{id}?key=k&timeout=10ms")[2]'), {
      timedOut: true,
    });
    const waited = run(`
first = begin("POST", f"/wait/{id}?key=k")
call("GET", "/timers")
answer = [brief("POST", f"/wait/{id}?key=other"), json.load(first.getresponse())]`);
    await until('it sleeps in its wait', async () => (await world.asleep('vm')).waitingFor?.includes('k'));
    await world.client.signal('vm', 'k', { by: 'Zoë' });
    assert.deepEqual(await waited, ['409 conflict', { timedOut: false, data: { by: 'Zoë' } }]);
  });

  test('a message that comes in parts is whole', async () => {
    const run = await startPuppet();
    assert.equal(await run(`answer = len("${'x'.repeat(2_500_000)}")`), 2_500_000);
  });
}
