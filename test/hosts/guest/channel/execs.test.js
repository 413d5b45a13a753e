// The worker's execs against the guest's own C, which runs natively. A "worker" here is one connection to it.
import assert from 'node:assert/strict';
import { randomBytes, randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import fc from 'fast-check';
import { EnvelopeChannel } from '#dist/hosts/guest/channel/envelope-channel.js';
import { LIMITS } from '#dist/schemas/limits.js';
import { property } from '../../../support/property.js';
import { range, until } from '../../../support/until.js';
import { dial, startNativeGuest } from '../init/native-guest.js';

const THAW = { timeMs: 0, agent: null, env: {}, memoryMib: 64 };
const ignore = () => undefined;

let guest;
let worker;
before(async () => {
  guest = await startNativeGuest();
});
after(() => {
  worker?.close('the tests are over');
  return guest.stop();
});

/** Ends the last worker, and starts one that has only these execs in its record. */
function nextWorker(keepExecs = [], { diesAfterBytes, env = {} } = {}) {
  worker?.close('its worker died');
  const channel = new EnvelopeChannel((reason) => channel.close(reason), {});
  channel.attach(dial(guest.socketPath, diesAfterBytes), { keepExecs, keepTunnels: [] });
  channel.thaw({ ...THAW, env }).catch(ignore);
  worker = channel;
  return channel.execs;
}

const sh = (script, fields) => ({
  ...{ command: ['sh', '-c', script], env: {}, stdin: '', live: false, timeoutMs: null },
  ...fields,
});
const act = (action, fields) => ({ action, graceMs: null, ...fields });
const inHome = (name) => join(guest.home, name);

async function ask(execs, key, request) {
  for (;;) {
    const response = await execs.live(key, request);
    if (!response.again) return response;
  }
}

/** A client that keeps its indexes from one worker to the next, and asks for its last piece again with each. */
class Client {
  pieces = [];
  #writeIndex = 0;

  constructor(key, input = []) {
    Object.assign(this, { key, input });
  }

  output(stream) {
    const own = this.pieces.filter((piece) => piece.stream === stream);
    return Buffer.concat(own.map(({ data }) => Buffer.from(data, 'base64')));
  }

  async read(execs) {
    const read = (index) => ask(execs, this.key, { op: 'read', index });
    const again = this.pieces.length > 0 && (await read(this.pieces.length - 1));
    if (again?.output) assert.deepEqual(again.output, this.pieces.at(-1));
    for (let output; ({ output } = await read(this.pieces.length)), output;) this.pieces.push(output);
  }

  async write(execs) {
    for (; this.#writeIndex < this.input.length; this.#writeIndex++) {
      const index = this.#writeIndex;
      const [data, end] = [this.input[index].toString('base64'), index === this.input.length - 1];
      await ask(execs, this.key, { op: 'write', index, data, end });
    }
  }
}

/** Runs an exec to its end, under workers that each die after the next of these numbers of bytes. */
async function throughDeaths(key, spec, lives, client) {
  for (const [index, diesAfterBytes] of [...lives, Infinity].entries()) {
    const execs = nextWorker([key], { diesAfterBytes });
    const steps = [execs.run(key, index === 0 ? spec : undefined), client?.read(execs), client?.write(execs)];
    const outcomes = await Promise.allSettled(steps);
    const failures = outcomes.filter(({ status }) => status === 'rejected').map(({ reason }) => reason);
    for (const failure of failures) if (!/channel closed/.test(failure.message)) throw failure;
    if (outcomes[0].status === 'fulfilled') return outcomes[0].value;
  }
  assert.fail('The last worker lost its connection.');
}

/** An adoption's zeros come first. */
const ZEROS = 135_181;
/** Enough for a thaw and the start of an exec. */
const START_BYTES = 2000;
const lives = (most) =>
  fc.array(
    fc
      .oneof(fc.nat(1000), fc.nat(most), fc.integer({ min: most / 2, max: most }))
      .map((bytes) => ZEROS + bytes),
    { minLength: 1, maxLength: 12, size: 'max' },
  );

test('a stored exec gets its input and the defaults, and its output is cut at the limit', async () => {
  const env = Object.fromEntries(range(20).map((n) => [`v${n}`, 'x'.repeat(n < 20 ? 10_000 : 1)]));
  const execs = nextWorker([], { env });
  const script = 'cat; echo $v1 $v20; head -c 300000 /dev/zero >&2; exit 3';
  const { stderr, ...result } = await execs.run('a', sh(script, { stdin: btoa('in '), env: { v1: 'own' } }));
  assert.deepEqual(result, {
    ...{ exitCode: 3, signal: null, timedOut: false },
    ...{ stdout: btoa('in own x\n'), truncated: true },
  });
  assert.equal(atob(stderr).length, LIMITS.execOutputBytes);
});

test('the next worker gets the same result, until the exec is forgotten or left out of the record', async () => {
  let execs = nextWorker();
  const [first] = await Promise.all(['a', 'b'].map((key) => execs.run(key, sh('echo $$'))));
  execs = nextWorker(['a']);
  assert.deepEqual([await execs.run('a'), await execs.run('b')], [first, null]);
  await execs.forget('a');
  assert.equal(await execs.run('a'), null);
  assert.deepEqual(await execs.live('a', { op: 'read', index: 0 }), { ok: true, end: true });
});

property(
  'a stored exec runs once and gives all its output, or never starts, wherever its workers die',
  [lives(500_000)],
  async (bytes) => {
    const [key, input] = [randomUUID(), randomBytes(200_000).toString('base64')];
    const result = await throughDeaths(key, sh(`echo run >> ${key}; cat`, { stdin: input }), bytes);
    if (result === null) return assert.equal(existsSync(inHome(key)), false);
    assert.ok(result.stdout === input);
    assert.equal(await readFile(inHome(key), 'utf8'), 'run\n');
  },
  { cost: 10 },
);

property(
  'a live exec has no gap or repeat in either direction, wherever its workers die',
  [lives(400_000), fc.array(fc.oneof(fc.nat(20), fc.nat(LIMITS.livePieceBytes)), { maxLength: 12 })],
  async (bytes, sizes) => {
    const input = [LIMITS.livePieceBytes, ...sizes].map((size) => randomBytes(size));
    const client = new Client(randomUUID(), input);
    const spec = sh('tee /dev/stderr; exit 5', { live: true });
    const result = await throughDeaths(client.key, spec, [ZEROS + START_BYTES, ...bytes], client);
    assert.deepEqual([result.exitCode, result.truncated], [5, false]);
    for (const stream of ['stdout', 'stderr']) assert.ok(client.output(stream).equals(Buffer.concat(input)));
  },
  { cost: 10 },
);

test('a live exec goes on over new connections that lose what was on its way', async () => {
  const execs = nextWorker();
  const client = new Client(
    'a',
    range(20).map(() => randomBytes(100_000)),
  );
  const running = execs.run('a', sh('cat', { live: true }));
  const reconnecting = {
    async live(key, request) {
      const response = execs.live(key, request);
      if (request.index % 3 !== 0) return response;
      await worker.link.freeze();
      worker.attach(dial(guest.socketPath));
      await worker.thaw(THAW);
      return response;
    },
  };
  await Promise.all([client.read(reconnecting), client.write(execs), running]);
  assert.ok(client.output('stdout').equals(Buffer.concat(client.input)));
});

test('a slow reader gets many small writes in few pieces, and all of an output that keeps changing stream', async () => {
  const execs = nextWorker();
  // Each write waits until the one before has left its pipe, so it is a frame of its own.
  const program = (fds, flag) => `python3 -c "
import fcntl, os, termios, time
for i in range(3000):
    fd = ${fds}[i % 2]
    os.write(fd, b'x')
    while fcntl.ioctl(fd, termios.FIONREAD, b'0000') != bytes(4): time.sleep(0.0001)
"; touch ${flag}`;
  for (const [key, fds, pieceCount] of [
    ['joined', '(1,1)', 2],
    ['changing', '(1,2)', 3000],
  ]) {
    const running = execs.run(key, sh(program(fds, key), { live: true }));
    await until('it has written everything', () => existsSync(inHome(key)));
    await execs.run(`after-${key}`, sh('true'));
    const client = new Client(key);
    await client.read(execs);
    assert.equal(client.output('stdout').length + client.output('stderr').length, 3000);
    assert.deepEqual([client.pieces.length, (await running).truncated], [pieceCount, false]);
  }
});

test('a signal is sent once for each index, also by two workers', async () => {
  let execs = nextWorker();
  const script = 'trap "echo usr1" USR1; trap "exit 9" USR2; echo ready; while :; do sleep 0.02; done 2>&-';
  execs.run('a', sh(script, { live: true })).catch(ignore);
  const read = async (index) => atob((await ask(execs, 'a', { op: 'read', index })).output?.data ?? '');
  assert.equal(await read(0), 'ready\n');
  await ask(execs, 'a', { op: 'signal', index: 0, signal: 'SIGUSR1' });
  assert.equal(await read(1), 'usr1\n');

  execs = nextWorker(['a']);
  const running = execs.run('a');
  await ask(execs, 'a', { op: 'signal', index: 0, signal: 'SIGUSR1' });
  assert.deepEqual(await ask(execs, 'a', { op: 'read', index: 0 }), { ok: true, end: true });
  await ask(execs, 'a', { op: 'signal', index: 1, signal: 'SIGUSR2' });
  assert.equal(await read(2), '');
  assert.equal((await running).exitCode, 9);
});

test('a kill drops unread output, and the next worker gets the same result', async () => {
  let execs = nextWorker();
  const running = execs.run('a', sh('exec yes', { live: true }));
  await ask(execs, 'a', { op: 'read', index: 0 });
  assert.deepEqual(await ask(execs, 'a', { op: 'kill' }), { ok: true });
  const result = await running;
  assert.deepEqual([result.signal, result.truncated], ['SIGKILL', true]);
  execs = nextWorker(['a']);
  assert.deepEqual(await execs.run('a'), result);
});

test('a background process is started, listed, left by a kill, attached to from an offset, and stopped', async () => {
  let execs = nextWorker();
  const spec = sh('echo one; cat; until [ -e stopped ]; do sleep 0.02; done', { background: 'job' });
  const [started] = (await execs.run('start', spec)).processes;
  assert.deepEqual([started.id, started.command, started.exit], ['job', spec.command.join(' '), null]);
  assert.equal((await execs.run('twice', spec)).refusal.code, 'conflict');
  assert.equal((await execs.run('none', act('attach', { process: 'nobody' }))).refusal.code, 'not_found');
  assert.deepEqual(
    (await execs.run('list', act('list'))).processes.map(({ id }) => id),
    ['job'],
  );

  const left = execs.run('left', act('attach', { process: 'job' }));
  const { output } = await ask(execs, 'left', { op: 'read', index: 0 });
  assert.deepEqual(output, { stream: 'stdout', data: btoa('one\n'), offset: 0 });
  await ask(execs, 'left', { op: 'kill' });
  assert.deepEqual((await left).processes, [{ ...started, outputBytes: 4 }]);
  execs = nextWorker(['left']);
  assert.deepEqual(await execs.run('left'), await left);

  await writeFile(inHome('stopped'), '');
  const client = new Client(
    'attach',
    range(5).map(() => randomBytes(50_000)),
  );
  const bytes = [START_BYTES, 90_000, 300, 150_000, 70_000, 200_000].map((count) => ZEROS + count);
  const result = await throughDeaths('attach', act('attach', { process: 'job', from: 2 }), bytes, client);
  assert.ok(client.output('stdout').equals(Buffer.concat([Buffer.from('e\n'), ...client.input])));
  let offset = 2;
  for (const piece of client.pieces) {
    assert.equal(piece.offset, offset);
    offset += atob(piece.data).length;
  }
  const exit = { exitCode: 0, signal: null, timedOut: false };
  assert.deepEqual([result.truncated, result.processes[0].exit], [false, exit]);

  execs = nextWorker();
  await execs.run('start', sh('exec sleep 600', { background: 'job' }));
  const { processes } = await execs.run('stop', act('stop', { process: 'job', graceMs: 60_000 }));
  assert.equal(processes[0].exit.signal, 'SIGTERM');
});
