import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect as connectSocket } from 'node:net';
import { after, before, test } from 'node:test';
import { connect } from 'torpor';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { LIMITS } from '#dist/schemas/limits.js';
import { Bus } from '#dist/src/bus/bus.js';
import { parseAddress } from '#dist/src/bus/connection/address.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { submit } from '#dist/src/bus/storage/submit.js';
import { causeOf } from '#dist/src/bus/stored.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { subjects } from '#dist/src/bus/streams/subjects.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { range, until } from '../../support/until.js';

let folder, server, bus;
before(async () => {
  folder = await makeFolder();
  server = await startNatsServer({ folder, port: undefined });
  bus = await Bus.connect({ url: server.url, name: 'test' });
});
after(async () => {
  await bus.close();
  await server.stop();
  await removeFolder(folder);
});

const text = (message) => message && Buffer.from(message.data).toString();

test('before any host has run, a client is told so at once', async (t) => {
  const client = await connect({ url: server.url });
  t.after(() => client.close());
  for (const call of [
    () => client.send('a', 'x'),
    () => client.create('a'),
    () => client.list(),
    () => client.events().next(),
  ]) {
    await assert.rejects(call, { code: 'no_host', message: /No host has set up this bus/ });
  }
});

test("streams are made once, and an operator's limit stands", async () => {
  await ensureStreams(bus);
  await bus.jsm.streams.update('TORPOR_EVENTS', { max_msgs: 123_456 });
  await ensureStreams(bus);
  assert.equal((await bus.jsm.streams.info('TORPOR_EVENTS')).config.max_msgs, 123_456);
});

test('the private bus wants its password, and errors do not show one', async () => {
  const url = server.url.replace(/:[0-9a-f]+@/, ':wrong-password@');
  await assert.rejects(
    connect({ url }),
    (error) => /Check the credentials/.test(error.message) && !error.message.includes('wrong-password'),
  );
  assert.match(server.url, /@127\.0\.0\.1:\d+$/);
});

test('an address may have credentials, several servers and no scheme', () => {
  assert.deepEqual(parseAddress('nats://u:p%40ss@a:1, b'), {
    servers: ['a:1', 'b:4222'],
    user: 'u',
    pass: 'p@ss',
  });
  assert.deepEqual(parseAddress('tls://token@[::1]:2'), { servers: ['[::1]:2'], token: 'token', tls: {} });
  assert.throws(() => parseAddress('http://a'), { code: 'invalid_request' });
});

test('no subject is built from a name that could match others', () => {
  for (const name of ['*', '>', 'a.b', ''])
    assert.throws(() => subjects.inbox(name), { code: 'invalid_request' });
});

test('a record changes only by compare-and-set, and a write that landed unseen counts', async () => {
  const table = bus.templates;
  const record = (name) => ({ format: 1, name, versions: [] });
  const first = await table.put('t', record('first'), 0);
  assert.equal(await table.put('t', record('rival'), 0), undefined);
  const second = await table.put('t', record('second'), first);
  assert.equal(await table.put('t', record('second'), first), second);
  assert.equal(await table.put('t', record('stale'), first), undefined);
  assert.deepEqual(await table.get('t'), { value: record('second'), revision: second });
});

test('a lane gives its own messages in order, and trimming leaves the rest', async () => {
  for (const index of range(3))
    for (const vm of ['one', '*', 'two']) await bus.js.publish(`vm.inbox.${vm}`, `${vm} ${index}`);
  const lane = bus.inbox.lane('one');
  const second = await lane.peek((message) => text(message) !== 'one 1');
  assert.equal(text(second), 'one 2');
  await lane.trim(second.position);
  await new Stream(bus, 'TORPOR_INBOX').delete(second.position.seq);
  lane.rewind();
  assert.equal(text(await lane.peek(() => true)), 'one 3');
  assert.equal(text(await bus.inbox.lane('two').peek(() => true)), 'two 1');

  assert.equal(await lane.peek(() => false), undefined);
  await bus.js.publish('vm.inbox.one', 'one 4');
  lane.nudge();
  assert.equal(text(await lane.peek(() => true)), 'one 4');
});

test('a message whose headers the client cannot read does not block its lane', async () => {
  const { port, username, password } = new URL(server.url);
  const socket = connectSocket(Number(port), '127.0.0.1');
  await once(socket, 'data');
  const headers = 'NATS/1.0\r\nbad name: x\r\n\r\n';
  socket.write(`CONNECT ${JSON.stringify({ user: username, pass: password, headers: true })}\r\n`);
  socket.write(`HPUB vm.inbox.odd ${headers.length} ${headers.length + 2}\r\n${headers}hi\r\n`);
  const message = await until('it is stored', () => new Stream(bus, 'TORPOR_INBOX').last('vm.inbox.odd'));
  socket.destroy();
  assert.deepEqual([text(message), causeOf(message).hasInvalidId], ['hi', true]);
});

test('the first outcome stands, unless its id came from a sequence that the bus has reused', async () => {
  const outcome = (id, timeUs) => bus.replies.slot('vm', { id, position: { seq: 7, timeUs } });
  for (const id of ['own', 'seq-7']) {
    for (const [timeUs, body] of [
      [1, 'first'],
      [1, 'second'],
      [2, 'later request'],
    ])
      await outcome(id, timeUs).settle(Buffer.from(body), []);
  }
  const standing = await outcome('own', 2).read();
  assert.deepEqual([text(standing), standing.isOwn], ['first', false]);
  assert.equal(text(await outcome('seq-7', 2).read()), 'later request');
});

test("a full lane refuses more at once, drops nothing, and leaves other VMs' alone", async () => {
  const fill = async (subject, count) => {
    for (const index of range(count)) bus.nc.publish(subject, String(index));
    await until(
      'all are stored',
      async () => text(await new Stream(bus, 'TORPOR_INBOX').last(subject)) === String(count),
    );
  };
  await fill('vm.inbox.flooded', LIMITS.inboxMessages);
  await assert.rejects(submit(bus, 'vm.inbox.flooded', Buffer.from('x'), []), {
    code: 'queue_full',
    retryable: true,
  });
  assert.equal(text(await bus.inbox.lane('flooded').peek(() => true)), '1');
  await submit(bus, 'vm.inbox.calm', Buffer.from('x'), []);
});
