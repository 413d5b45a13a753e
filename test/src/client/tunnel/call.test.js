import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect as dial, createServer } from 'node:net';
import { test } from 'node:test';
import { until, range } from '../../../support/until.js';
import { useScriptedHosts } from './scripted-host.js';

const start = useScriptedHosts();

/** `cat` echoes until its input ends, and so does a connection. Any other command exits at once. */
async function guest({ op, arg }, stream) {
  if (String(op) === 'connect') stream.send('info', {});
  if (String(op) === 'connect' || String(arg) === 'cat')
    for await (const event of stream) {
      if (event.type === 'end') break;
      await stream.write(event.data);
    }
  stream.close({ code: 0 });
}

function openCat(vm, options) {
  const seen = { text: '' };
  const terminal = vm.pty.create({
    cols: 1,
    rows: 1,
    command: ['cat'],
    onData: (data) => (seen.text += data),
    ...options,
  });
  const type = (keys) => {
    terminal.sendInput(keys);
    return until(`${keys} is echoed`, () => seen.text.endsWith(keys));
  };
  return { terminal, seen, type };
}

test('handles share a tunnel for each principal, which holds the VM only during a call and closes with the client', async (t) => {
  const { host, client, vm } = await start(t, guest);
  await Promise.all(range(5).map(() => client.vm('box').commands.run(['true'])));
  await client.vm('box', { principal: 'ci' }).commands.run(['true']);
  await until('the hold has ended', () => !host.isHeld);
  const { terminal, type } = openCat(vm);
  await type('a');
  assert.equal(host.isHeld, true);
  await client.close();
  await assert.rejects(terminal.wait(), { code: 'bus_unavailable' });
  assert.deepEqual([host.ops('open').length, host.ops('open')[1].principal], [2, 'ci']);
  assert.equal(host.ops('close').length, 2);
  await assert.rejects(vm.commands.run(['true']), { code: 'bus_unavailable' });
});

test('a stream goes on after a silence, and the end of its tunnel fails it but not the next call', async (t) => {
  const { host, vm } = await start(t, guest);
  const { terminal, seen, type } = openCat(vm);
  await type('a');
  const resumes = host.ops('resume').length;
  host.isLosing = true;
  const typed = type('b');
  await until('the client resumes', () => host.ops('resume').length > resumes);
  host.isLosing = false;
  await typed;
  assert.equal(seen.text, 'ab');

  await host.endTunnels();
  await assert.rejects(terminal.wait(), { code: 'interrupted', message: 'It was rolled back.' });
  await vm.commands.run(['true']);

  // This call is made while the client still believes that its tunnel is only asleep.
  host.isAsleep = true;
  host.check();
  await until('the client knows', () => host.ops('resume').at(-1).wake === false);
  host.tunnels.clear();
  await vm.commands.run(['true']);
  assert.equal(host.ops('open').length, 3);
});

test('a call after a short pause is not sent into a tunnel that has ended unnoticed', async (t) => {
  const { host, vm } = await start(t, guest);
  await vm.commands.run(['true']);
  for (const { path } of host.tunnels.values()) path.close();
  host.tunnels.clear();
  const { now } = Date;
  t.mock.method(Date, 'now', () => now() + 300);
  await vm.commands.run(['true']);
  assert.equal(host.ops('open').length, 2);
});

test('a signal and the end of the wait cancel a call, also while no host answers', async (t) => {
  let cancels = 0;
  const { host, client, vm } = await start(t, (request, stream) => {
    void stream.closed.then(() => cancels++);
    void guest(request, stream);
  });
  const [stopping, reason] = [new AbortController(), new Error('Enough.')];
  const blocked = openCat(vm, {
    signal: stopping.signal,
    onData: () => new Promise(() => stopping.abort(reason)),
  });
  blocked.terminal.sendInput('a');
  await assert.rejects(blocked.terminal.wait(), reason);
  await assert.rejects(openCat(vm, { wait: '200ms' }).terminal.wait(), { code: 'timeout' });
  assert.equal(cancels, 2);

  await host.stopServing();
  const { commands } = client.vm('other');
  await assert.rejects(commands.list({ wait: '100ms' }), { code: 'timeout', message: /a host is running/ });
  await assert.rejects(commands.list({ signal: AbortSignal.timeout(50) }), { name: 'TimeoutError' });
});

test('a client gives up after five minutes of its own time, and closes a tunnel that it no longer uses', async (t) => {
  const { host, client, vm } = await start(t, guest);
  t.mock.timers.enable({ apis: ['setInterval'] });
  await vm.commands.run(['true']);
  t.mock.timers.tick(10_000);
  await until('it is closed', () => host.ops('close').length === 1);

  await host.stopServing();
  const listing = client.vm('other').commands.list();
  t.mock.timers.tick(301_000);
  t.mock.timers.reset();
  await assert.rejects(listing, { code: 'no_host' });
});

test('a guest that breaks the protocol is a failed machine', async (t) => {
  const { host, vm } = await start(t, (request, stream) =>
    String(request.arg) === 'cat' ? guest(request, stream) : stream.close({ code: 'x' }),
  );
  await assert.rejects(vm.commands.run(['true']), { code: 'machine_failed', message: /"code"/ });
  const { terminal, type } = openCat(vm);
  await type('a');
  for (const { path } of host.tunnels.values()) path.send(Buffer.from('nonsense'));
  await assert.rejects(terminal.wait(), { code: 'machine_failed' });
});

test('short calls take turns, and a terminal takes only so much unread input', async (t) => {
  const waiting = [];
  let most = 0;
  const { vm } = await start(t, ({ op }, stream) => {
    if (String(op) === 'processes') most = Math.max(most, waiting.push(stream));
  });
  let answered = 0;
  for (let count = 0; count < 300; count++) void vm.commands.list().then(() => answered++);
  await until('all are answered', () => {
    for (const stream of waiting.splice(0)) stream.close();
    return answered === 300;
  });
  assert.ok(most > 1 && most <= 128, `${most} ran at once`);

  const { terminal } = openCat(vm);
  assert.throws(() => range(20).forEach(() => terminal.sendInput(Buffer.alloc(2 ** 20))), {
    code: 'queue_full',
  });
});

test('text is whole after a cut, a gap and a lead, and bytes stay as they are', async (t) => {
  const bytes = (text) => Buffer.from(text, 'latin1');
  const { vm } = await start(t, async (_, stream) => {
    stream.send('info', { offset: 4, stdoutLead: bytes('\xc3') });
    await stream.write(bytes('\xa9 \xe2\x82'));
    await stream.write(bytes('!'), 'stderr');
    await stream.write(bytes('\xac \xf0'));
    stream.send('info', { offset: 100 });
    await stream.write(bytes('\x82\xacend'));
    stream.close({ code: 0, truncated: true });
  });
  const attached = vm.commands.connect('job', { from: 4 });
  const { stdout, stderr, truncated } = await attached.wait();
  assert.deepEqual([stdout, stderr, truncated, attached.offset], ['é € end', '!', true, 105]);
  const piecesOf = async (wholeCharacters) => {
    const pieces = [];
    const onData = (data, stream) => stream === 'stdout' && pieces.push(data);
    await vm.commands.connect('job', { from: 4, wholeCharacters, onData }).wait();
    return pieces;
  };
  assert.equal((await piecesOf(true)).join(''), 'é € end');
  assert.deepEqual(Buffer.concat(await piecesOf(false)), bytes('\xa9 \xe2\x82\xac \xf0\x82\xacend'));
});

test('a connection holds the VM while it awaits an answer or has just had one, and to close an idle one wakes nothing', async (t) => {
  let answer, served;
  const { host, vm } = await start(t, (_, stream) => {
    stream.send('info', {});
    served = stream;
    answer = () => stream.write(Buffer.from('pong'));
  });
  // Only the connection's own two delays are shortened, because the bus needs real timers.
  const { setTimeout } = globalThis;
  const delays = new Map();
  t.mock.method(globalThis, 'setTimeout', (callback, ms, ...rest) => {
    if (ms >= 30_000) delays.set(ms, callback);
    return setTimeout(callback, ms, ...rest);
  });
  const { port, address } = await vm.forward(80);
  const socket = dial(port, address).on('error', () => {});
  socket.write('ping');
  await until('it awaits an answer', () => answer && delays.has(600_000) && host.isHeld);
  delays.clear();
  await Promise.all([once(socket, 'data'), answer()]);
  delays.get(30_000)();
  await until('the hold has ended', () => !host.isHeld);

  host.isAsleep = true;
  host.check();
  await until('the client knows', () => host.ops('resume').at(-1)?.wake === false);
  const requests = host.requests.length;
  await once(socket.end().resume(), 'close');
  assert.deepEqual([host.isAsleep, host.requests.length], [true, requests]);

  host.isAsleep = false;
  host.check();
  const heard = [];
  const events = served[Symbol.asyncIterator]();
  while (heard.length < 2) heard.push((await events.next()).value.type);
  assert.deepEqual([heard, served.isOpen], [['data', 'end'], true]);
});

test('a port is served on both loopback addresses, or on the one that the machine has', async (t) => {
  const { vm } = await start(t, guest);
  const other = createServer();
  t.after(() => other.close());
  const hasIpv6 = await once(other.listen(0, '::1'), 'listening').then(
    () => true,
    () => false,
  );
  const { port } = await vm.forward(80);
  for (const address of hasIpv6 ? ['127.0.0.1', '::1'] : ['127.0.0.1'])
    assert.equal((await dial(port, address).end('hello').toArray()).join(''), 'hello');
  if (hasIpv6)
    await assert.rejects(vm.forward(80, { localPort: other.address().port }), { code: 'conflict' });
});
