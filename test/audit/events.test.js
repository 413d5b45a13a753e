import assert from 'node:assert/strict';
import { after, before, beforeEach, test } from 'node:test';
import { torporIn } from '../support/cli.js';
import { range, until } from '../support/until.js';
import { eventOf, Rig } from './rig.js';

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
