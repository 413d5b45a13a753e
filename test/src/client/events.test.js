import assert from 'node:assert/strict';
import { after, before, beforeEach, test } from 'node:test';
import { torporIn } from '../../support/cli.js';
import { range, until } from '../../support/until.js';
import { eventOf, Rig } from '../audit/rig.js';

const rig = new Rig();
before(() => rig.start());
beforeEach(() => rig.resetStream());
after(() => rig.stop());

async function read(options, seqs = []) {
  for await (const { seq } of rig.client.storedEvents(options)) seqs.push(seq);
  return seqs;
}

test('events are read after a place, and the reading ends when nothing matches', async () => {
  assert.deepEqual(await read({ since: '1h' }), []);
  await rig.publish(...range(1200).map((number) => eventOf(number % 2 ? 'odd' : 'even', number)));
  await rig.bus.js.publish('event.not.ours.odd', 'something else');
  assert.deepEqual(await read({}), range(1200));
  assert.deepEqual(await read({ after: 1196, vm: 'odd' }), [1197, 1199]);
  assert.deepEqual(await read({ last: 3, vm: 'even' }), [1196, 1198, 1200]);
  assert.deepEqual(await read({ last: 9, vm: 'even', after: 1198 }), [1200]);
  for (const options of [{ after: 1200 }, { after: 9999 }, { after: 1, vm: 'none' }, { type: 'exec.*' }])
    assert.deepEqual(await read(options), []);
});

test('events are read between two times, both included', async () => {
  const times = range(4).map((number) => new Date(Date.now() - 10_000 + number * 1000));
  await rig.publish(...times.map((time, index) => eventOf('alice', index + 1, 'vm.signalled', {}, time)));
  assert.deepEqual(await read({ since: times[1], until: times[2].toISOString() }), [2, 3]);
  assert.deepEqual(await read({ since: '2h', after: 3 }), [4]);
  assert.deepEqual(await read({ until: times[0], follow: true }), [1]);
  for (const options of [{ until: '2h' }, { since: '2999-01-01' }, { until: '2001-01-01T10:00+02:00' }])
    assert.deepEqual(await read(options), []);
  for (const since of ['yesterday', 'never', '2026-03-01T12:00:00', new Date(NaN)])
    await assert.rejects(read({ since }), {
      code: 'invalid_request',
      message: /^Invalid "since": use a time/,
    });
  await assert.rejects(read({ since: '1h', until: '2h' }), /Swap them/);

  const flags = ['--since', times[1].toISOString(), '--until', times[1].toISOString()];
  const { stdout } = await torporIn(rig.folder, ['events', '--url', rig.url, '--json', ...flags]);
  assert.equal(JSON.parse(stdout).id, 'uid-alice-2');
});

test('a follower goes on after a restart of the bus, and ends with its signal or its time', async () => {
  const [stopping, seqs] = [new AbortController(), []];
  const following = read({ follow: true, after: 1, since: '1h', signal: stopping.signal }, seqs);
  await rig.publish(eventOf('alice', 1), eventOf('alice', 2));
  await until('the second has come', () => seqs.length === 1);
  await rig.server.stop();
  await rig.startBus();
  await rig.publish(eventOf('alice', 3));
  await until('the third has come', () => seqs.length === 2);
  stopping.abort();
  assert.deepEqual(await following, [2, 3]);
  assert.deepEqual(await read({ follow: true, until: new Date(Date.now() + 200) }), [1, 2, 3]);
});

test('"last" gives exactly that many, whatever else is stored among them or meanwhile', async () => {
  const changes = (count) =>
    range(count).map((number) => eventOf('alice', number, number % 2 ? 'vm.restored' : 'vm.evicted'));
  await rig.publish(eventOf('alice', 0, 'vm.created'), eventOf('bob', 1), ...changes(1400));
  await rig.bus.js.publish('event.vm.other.alice', 'something else');
  await rig.publish(eventOf('alice', 0, 'vm.signalled', {}, new Date(0)));
  const newest = { vm: 'alice', type: 'vm.*', since: '1h', last: 1000 };
  assert.deepEqual(await read(newest), range(1402).slice(-1000));

  const seqs = [];
  for await (const { seq } of rig.client.storedEvents(newest))
    if (seqs.push(seq) === 1) await rig.publish(...changes(3));
  assert.deepEqual(seqs, range(1402).slice(-1000));

  const followed = [];
  for await (const { seq } of rig.client.storedEvents({ ...newest, last: 2, follow: true })) {
    if (followed.push(seq) === 1) await rig.publish(...changes(1));
    if (followed.length === 3) break;
  }
  assert.deepEqual(followed, [1406, 1407, 1408]);
});

test('an event that reached the bus hours late is found by its own time', async () => {
  const ago = (hours) => new Date(Date.now() - hours * 3_600_000);
  await rig.publish(eventOf('bob', 1), eventOf('alice', 1, 'vm.signalled', {}, ago(3)), eventOf('bob', 2));
  assert.deepEqual(await read({ since: '4h', until: '2h' }), [2]);
  assert.deepEqual(await read({ since: '4h' }), [1, 2, 3]);
  assert.deepEqual(await read({ since: '2h' }), [1, 3]);
});

test('an event of a later release, and one that lacks fields, are passed on unchanged', async () => {
  const events = [eventOf('alice', 1, 'vm.teleported', { to: 'mars' }), eventOf('alice', 2, 'vm.restored')];
  await rig.publish(...events);
  const read = [];
  for await (const event of rig.client.events()) read.push(event);
  assert.deepEqual(read, events);
});
