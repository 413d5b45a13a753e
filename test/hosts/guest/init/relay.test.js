// The worker's supervisor against the guest's own relay, which runs natively. The test is the agent.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { execa } from 'execa';
import { EnvelopeChannel } from '#dist/hosts/guest/channel/envelope-channel.js';
import { MAX_ENVELOPE_BYTES } from '#dist/hosts/guest/channel/envelopes.js';
import { newToken } from '#dist/hosts/worker/machines/guest.js';
import { IDLE_STATUS } from '#dist/schemas/guest/agent-requests.js';
import { until } from '../../../support/until.js';
import { dial, startNativeGuest } from './native-guest.js';

const THAW = { timeMs: 0, agent: null, env: {}, memoryMib: 64 };
const NOTHING_KEPT = { keepExecs: [], keepTunnels: [] };
const ignore = () => undefined;

async function startRig(t) {
  const guest = await startNativeGuest();
  let channel;
  t.after(() => {
    channel.close('the test is over');
    return guest.stop();
  });
  return {
    agentPath: guest.agentPath,
    /** Ends the last worker, and returns the next one's channel. */
    worker(socket = dial(guest.socketPath)) {
      channel?.close('its worker died');
      const own = (channel = new EnvelopeChannel((reason) => own.close(reason), {}));
      own.attach(socket, NOTHING_KEPT);
      return own;
    },
    dial: (bytes) => dial(guest.socketPath, bytes),
    async call(method, path, body) {
      const made = request({ socketPath: guest.agentPath, method, path, agent: false }).on('error', ignore);
      const [response] = await once(made.end(body), 'response');
      return response.on('error', ignore);
    },
  };
}

function announce(channel, { token = newToken(), timeMs = 0 } = {}) {
  const generation = { token, counter: 1 };
  const identity = { vm: 'a', machineId: '', entropy: '', secrets: {} };
  return channel.announce({
    ...identity,
    ...NOTHING_KEPT,
    generation,
    reason: 'wake',
    cancelTurn: false,
    timeMs,
  });
}

const message = (id, fields) => ({
  key: id,
  id,
  attempt: 1,
  headers: [],
  body: btoa(id),
  timeoutMs: null,
  ...fields,
});

/** Serves the agent's calls as a worker does, until the link closes. */
async function serveCalls({ link }, onCall) {
  for (let afterRef = 0, seen = IDLE_STATUS; ;) {
    const { requests, status } = await link.request('poll', { afterRef, logFrom: 0, seen });
    requests.forEach(({ operation }) => onCall(operation));
    [afterRef, seen] = [requests.at(-1)?.ref ?? afterRef, status];
    await link.request('answer', { answers: requests.map(({ ref }) => ({ ref })) });
  }
}

test('wherever the channel breaks in a wake, a turn and a freeze, the agent sees each thing once', async (t) => {
  const rig = await startRig(t);
  const seen = [];
  await rig.worker().thaw(THAW);
  createInterface(await rig.call('GET', '/lifecycle'))
    .on('error', ignore)
    .on('line', (line) => {
      const { type, reason, token, ack } = JSON.parse(line);
      if (type === 'resume' && reason === 'wake') seen.push(`resume ${token}`);
      rig.call('POST', `/ack/${ack}`).catch(ignore);
    });
  async function takeMessage() {
    const id = await text(await rig.call('GET', '/next'));
    seen.push(`message ${id}`);
    for (const part of ['a', 'b']) seen.push((await rig.call('POST', '/outbox', part)).statusCode);
    seen.push((await rig.call('POST', `/reply/${id}`, `answer ${id}`)).statusCode);
  }

  /** `bus` is what outlasts a worker. */
  async function work(channel, id, bus) {
    const { link } = channel;
    serveCalls(channel, ({ index, body }) => bus.outbox.add(`${index} ${atob(body)}`)).catch(ignore);
    await channel.thaw(THAW);
    if (bus.reply === undefined) {
      bus.reply = atob((await link.request('deliver', message(id))).body);
      assert.equal(seen.length, 4, 'the agent does not hear that its reply was taken before that is stored');
    }
    link.settle(id);
    await link.suspend('idle');
    await link.freeze();
  }

  let breaks = 0;
  // The step is less than the smallest record, so a break falls in each.
  for (let bytes = 0, isWhole = false; !isWhole; bytes += 16) {
    const [id, bus] = [newToken(), { outbox: new Set() }];
    const agent = takeMessage();
    await announce(rig.worker(), { token: id });
    isWhole = await work(rig.worker(rig.dial(MAX_ENVELOPE_BYTES + bytes)), id, bus).then(
      () => true,
      (error) => assert.equal(error.code, 'machine_failed', error),
    );
    if (!isWhole) await work(rig.worker(), id, bus).then(() => breaks++);
    await agent;
    assert.deepEqual(seen.splice(0), [`resume ${id}`, `message ${id}`, 204, 204, 204]);
    assert.deepEqual([bus.reply, ...bus.outbox], [`answer ${id}`, '0 a', '1 b']);
  }
  assert.ok(breaks > 100, `The channel broke only ${breaks} times.`);
  t.diagnostic(`${breaks} breaks`);
});

/** Prints how many bytes have come before its first read, and the rest of the response's size. */
const SLOW_READER = `
import fcntl, socket, struct, sys, termios
caller = socket.socket(socket.AF_UNIX)
caller.connect(sys.argv[1])
caller.send(b"GET /next HTTP/1.0\\r\\n\\r\\n")
sys.stdin.read()
print(struct.unpack("i", fcntl.ioctl(caller, termios.FIONREAD, b"0000"))[0])
print(caller.makefile().read().split("\\n")[-1])`;

for (const [restore, timeMs, isAlone] of [
  ['has ended connections, the first byte of a message goes alone', 1, true],
  ['has ended no connection, a message goes at once', 0, false],
]) {
  test(`after a restore that ${restore}`, async (t) => {
    const rig = await startRig(t);
    const first = rig.worker();
    await first.thaw(THAW);
    const agent = execa('python3', ['-c', SLOW_READER, rig.agentPath]);
    await until('it waits', async () => (await first.link.request('agentState', {})).isWaiting);
    const channel = rig.worker();
    await announce(channel, { timeMs });
    await channel.thaw(THAW);
    channel.link.request('deliver', message('whole')).catch(ignore);
    await channel.link.request('describe', {});
    agent.stdin.end();
    const [unread, body] = (await agent).stdout.split('\n');
    assert.deepEqual([unread === '1', body], [isAlone, 'whole']);
  });
}

test('a large message is whole when an earlier attempt fails between its parts and its delivery', async (t) => {
  const rig = await startRig(t);
  const channel = rig.worker();
  await channel.thaw(THAW);
  const stage = (attempt) =>
    channel.link.request('stage', { key: 'm', attempt, index: 0, data: btoa('whole') });
  const deliver = (attempt) => channel.link.request('deliver', message('m', { attempt, body: '' }));
  await stage(1);
  const first = deliver(1);
  assert.equal(await text(await rig.call('GET', '/next')), 'whole');
  assert.deepEqual(await stage(1), { isInProgress: true });
  await stage(2);
  rig.call('POST', '/fail/m').catch(ignore);
  assert.equal((await first).kind, 'failure');
  deliver(2).catch(ignore);
  assert.equal(await text(await rig.call('GET', '/next')), 'whole');
});

test('a listener that stops reading is cut off, and costs the others nothing', async (t) => {
  const rig = await startRig(t);
  const channel = rig.worker();
  await channel.thaw(THAW);
  const deaf = connect(rig.agentPath).on('error', ignore).pause();
  deaf.write('GET /timers HTTP/1.1\r\n\r\n'.repeat(12));
  const result = 'x'.repeat(512 * 1024);
  for (let afterRef = 0, seen = IDLE_STATUS; afterRef < 12;) {
    const { requests, status } = await channel.link.request('poll', { afterRef, logFrom: 0, seen });
    [afterRef, seen] = [requests.at(-1)?.ref ?? afterRef, status];
    await channel.link.request('answer', { answers: requests.map(({ ref }) => ({ ref, result })) });
  }
  assert.equal((await rig.call('POST', '/sleep')).statusCode, 204);
  assert.ok((await text(deaf)).length < 4 * result.length);
});
