// On the oldest supported server, whose cluster answers a retry before the first try is stored.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { Bus } from '#dist/src/bus/bus.js';
import { createStreams } from '#dist/src/bus/streams/create-streams.js';
import { Stream, streamsOf } from '#dist/src/bus/storage/stream.js';
import { STREAM } from '#dist/src/bus/streams/definitions.js';
import { submit } from '#dist/src/bus/storage/submit.js';
import { notice } from '#dist/src/lifecycle/transitions/change.js';
import { startCluster } from '../../support/cluster.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';

const BODY = Buffer.from('{}');
const EVENT = notice({ kind: 'host.lost', data: { host: 'h' } }, 'h', {
  id: 'c',
  position: { seq: 1, timeUs: 1 },
});

const WRITES = [
  ['a message', STREAM.inbox, 'vm.inbox.alice', (bus) => submit(bus, 'vm.inbox.alice', BODY, [])],
  [
    'a timer',
    STREAM.alarms,
    'torpor.alarm.a',
    (bus) => streamsOf(bus).alarms.append('torpor.alarm.a', BODY, [], 'due'),
  ],
  ['an event', STREAM.events, 'event.host.lost.h', (bus) => bus.events.publish(EVENT)],
];

test('a write that only the leader has is not reported as stored', async (t) => {
  const folder = await makeFolder();
  const cluster = await startCluster(folder, { program: await provideNatsServer() });
  const opened = [];
  t.after(async () => {
    await Promise.all(opened.map((each) => each.close()));
    await cluster.stop();
    await removeFolder(folder);
  });
  const open = async (url, options) => {
    opened.push(await Bus.connect({ url, name: 'test', onTrouble() {}, ...options }));
    return opened.at(-1);
  };
  const reader = await open(cluster.url);
  await createStreams(reader, [STREAM.inbox, STREAM.alarms, STREAM.events], 3);

  for (const [what, stream, subject, write] of WRITES) {
    const leader = await cluster.leaderOf(stream);
    const followers = cluster.nodes.filter((node) => node !== leader);
    const bus = await open(`127.0.0.1:${leader.port}`, { timeoutMs: 500 });
    let [tries, isReported] = [0, false];
    bus.nc.subscribe(subject, { callback: () => void tries++ });
    await bus.nc.flush();

    await Promise.all(followers.map((node) => node.pause()));
    const written = write(bus).then(() => (isReported = true));
    await until(`${what} has been tried three times`, () => tries >= 3 || isReported);
    assert.equal(isReported, false, what);
    for (const node of followers) node.resume();
    await written;
    await cluster.ready();

    const stored = [];
    for await (const message of new Stream(reader, stream).each(subject)) stored.push(message);
    assert.equal(stored.length, 1, what);
  }
});
