import assert from 'node:assert/strict';
import { test } from 'node:test';
import { until } from '../../../support/until.js';

const briefly = (notices) => notices.map(({ type, reason }) => `${type} ${reason}`);

export function testLifecycle(world, startPuppet) {
  /** Sends a script that calls `begun()`, and returns once it has. */
  const begin = (run, script, options = {}) =>
    new Promise((resolve, reject) => {
      const whole = `begun = lambda: call("POST", "/chunk/" + id, "begun")\n${script}`;
      const answered = run(whole, { ...options, onChunk: () => resolve({ answered }) });
      answered.catch(reject);
    });

  test('a hibernation and a message each wait for the acknowledgement of their notice', async () => {
    const run = await startPuppet();
    await run(`
heard = listen(before_ack=lambda notice: time.sleep(0.5))
silent = listen("/lifecycle?ack=false")
until(lambda: heard)`);
    await world.sleep('vm');
    const [heard, silent, token] = await run(
      'answer = [heard[:], silent, read("/run/torpor/generation")]; until(lambda: len(silent) == 2)',
    );
    const { generation } = await world.client.get('vm');
    assert.deepEqual(briefly(heard), ['resume fork', 'suspend command', 'resume wake']);
    assert.deepEqual(
      [heard[2].token, heard[2].counter, token],
      [token, generation.counter, generation.token],
    );
    assert.ok(heard[2].asleepMs > 0);
    assert.deepEqual(briefly(silent), ['suspend command', 'resume wake']);
    assert.ok(silent.every((notice) => !('ack' in notice)));

    await world.client.snapshot('vm');
    assert.equal(await run('answer = len(heard)'), 3, 'a snapshot of a VM that runs on has no notice');
  });

  test('a listener that never acknowledges holds a message up only for a while', async () => {
    const run = await startPuppet();
    await run('deaf = begin("GET", "/lifecycle").getresponse()');
    assert.equal(await run('answer = json.loads(deaf.readline())["type"]'), 'resume');
  });

  test('a wake sets the clock, and a change of secrets is told and written', async () => {
    const run = await startPuppet({ secrets: ['key'] });
    await run('heard = listen("/lifecycle?ack=false")');
    await world.client.update('vm', { secrets: ['other'] });
    const [names, files] = await run(
      'until(lambda: heard); answer = [sorted(heard[0]["names"]), os.listdir("/run/torpor/secrets")]',
    );
    assert.deepEqual([names, files], [['key', 'other'], ['other']]);
    await run('time.clock_settime(time.CLOCK_REALTIME, 1e9)');
    await world.sleep('vm');
    const beforeMs = Date.now();
    const nowMs = await run('answer = time.time() * 1000');
    assert.ok(nowMs >= beforeMs - 1 && nowMs <= Date.now() + 1000, String(nowMs - beforeMs));
  });

  test('a hold keeps the VM awake until it is released or expires, and the agent can ask to sleep', async () => {
    const run = await startPuppet({ keepalive: 'never' });
    await run(`
def release():
    time.sleep(2)
    call("POST", "/outbox", "1", {"Torpor-Id": "_"})
    call("PUT", "/holds/brief?ttl=1s")
    call("DELETE", "/holds/work")
call("PUT", "/holds/work")
call("POST", "/sleep")
threading.Thread(target=release).start()`);
    await world.asleep('vm');
    assert.deepEqual(await world.outbox('vm'), [1]);
  });

  test('a cancel is told, later calls are refused, and the answer goes nowhere', async () => {
    const run = await startPuppet();
    const { answered } = await begin(
      run,
      `
heard = listen("/lifecycle?ack=false")
begun()
seen = [brief("POST", f"/wait/{id}?key=k"), brief("POST", "/chunk/" + id)]
status, given, _ = call("POST", "/reply/" + id)
seen += [status, given["Torpor-Cancelled"]]
is_answered = True`,
      { id: 'void' },
    );
    await world.client.cancel('vm');
    await assert.rejects(answered, { code: 'cancelled' });
    assert.deepEqual(await run('until(lambda: heard); answer = seen + heard'), [
      ...['409 cancelled', '409 cancelled', 204, 'true'],
      { type: 'cancel', id: 'void', reason: 'command' },
    ]);
  });

  test('at a time-out an agent that listens keeps its memory, and one that does not is restarted', async () => {
    const run = await startPuppet({ maxAttempts: 1 });
    const first = await run('answer = pid');
    await world.client.update('vm', { timeout: '2s' });
    await assert.rejects(run('time.sleep(600)'), { code: 'timeout' });
    await world.client.update('vm', { timeout: '2m' });
    const second = await run('answer = pid; heard = listen("/lifecycle?ack=false")');
    assert.notEqual(second, first);
    await world.client.update('vm', { timeout: '2s' });
    await assert.rejects(run('until(lambda: heard)'), { code: 'timeout' });
    assert.deepEqual(await run('answer = [pid, heard[0]["reason"]]'), [second, 'timeout']);
  });

  test("a crash gives the end of the agent's output, ends its children and keeps its files", async () => {
    const run = await startPuppet({ maxAttempts: 1, secrets: ['key'] });
    const crash = `
import subprocess, sys
with open("/data/child", "w") as file:
    file.write(str(subprocess.Popen(["sleep", "600"]).pid))
print("out", read("/run/torpor/secrets/key"))
sys.exit("last words")`;
    await assert.rejects(run(crash), {
      code: 'agent_crashed',
      message: /exited with code 1\. Its last output:\nout \[secret\]\nlast words/,
    });
    const inGuest = await run(`
until(lambda: not os.path.exists("/proc/" + read("/data/child")))
answer = read("/run/torpor/agent.log")`);
    const logged = /last words\n\[torpor\] The agent exited with code 1\. It starts again in 0\.1 s\.\n/;
    assert.match(inGuest, logged);
    await until('it is in the log', async () => logged.test(await world.log('vm')));
    assert.match(await world.log('vm'), /^out \[secret\]\n/);
  });

  test('a fork cancels the message that its snapshot caught, and the parent finishes it', async () => {
    const run = await startPuppet();
    const script = `
heard = listen("/lifecycle?ack=false")
begun()
until(lambda: os.path.exists("/tmp/go") or heard)
answer = "finished"`;
    const { answered } = await begin(run, script);
    const { name } = await world.client.snapshot('vm');
    await world.client.create('child', { snapshot: name });
    const [heard, own] = await world.ask(
      'child',
      'until(lambda: len(heard) == 2); answer = [heard, read("/run/torpor/name")]',
    );
    assert.deepEqual(
      [heard.map(({ type }) => type), heard[0].reason, own],
      [['cancel', 'resume'], 'fork', 'child'],
    );
    await world.sh('vm', 'touch /tmp/go');
    assert.equal(await answered, 'finished');
  });

  test('after a lost machine a message is replayed with its standing reply, and only background work repeats', async () => {
    const run = await startPuppet();
    await run(`
call("POST", "/outbox", '"in a turn"')
call("POST", "/outbox", '"beside it"', {"Torpor-Id": "_"})
replay = [headers.get("Torpor-Replay"), call("GET", "/reply/" + id)[2]]
answer = "first" if replay[0] is None else "second"`);
    process.kill((await world.machines())[0].pid, 'SIGKILL');
    assert.deepEqual(await run('answer = replay'), ['true', '"first"']);
    assert.deepEqual(await world.outbox('vm'), ['in a turn', 'beside it', 'beside it']);
  });

  test('a message in progress and a listener outlast their worker', async () => {
    const run = await startPuppet();
    const script = `
heard = listen()
begun()
answer = [call("POST", f"/wait/{id}?key=k")[2]["data"], headers["Torpor-Attempt"]]`;
    const { answered } = await begin(run, script);
    await world.host.stop('SIGKILL');
    await world.host.start();
    await world.client.signal('vm', 'k', 7);
    assert.deepEqual(await answered, [7, '1']);
    await world.sleep('vm');
    assert.deepEqual(briefly(await run('answer = heard')), ['resume fork', 'suspend command', 'resume wake']);
  });

  test('torpor-each runs a command for each message, and a VM with no agent says so', async () => {
    const command = ['torpor-each', 'sh', '-c', 'tr a-z A-Z; echo " $TORPOR_ID $TORPOR_ATTEMPT"'];
    await startPuppet({ command });
    assert.equal((await world.client.send('vm', 'hi', { id: 'one' })).text(), 'HI one 1\n');
    await world.client.create('empty', { template: (await world.client.get('vm')).template.name });
    await assert.rejects(world.client.send('empty', 'hi'), { code: 'no_agent' });
  });
}
