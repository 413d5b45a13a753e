import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import pTimeout from 'p-timeout';
import { provideNatsServer } from '#dist/hosts/tools/local/nats-program.js';
import { Bus } from '#dist/src/bus/bus.js';
import { consume, ensureConsumers } from '#dist/src/bus/streams/consumers.js';
import { inspectBus } from '#dist/src/bus/connection/inspect.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { STREAM, STREAM_NAMES } from '#dist/src/bus/streams/definitions.js';
import { submit } from '#dist/src/bus/storage/submit.js';
import { startCluster } from '../../support/cluster.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { range, until } from '../../support/until.js';

let folder, cluster;
before(async () => {
  folder = await makeFolder();
  cluster = await startCluster(folder, { program: await provideNatsServer(), started: false });
});
after(async () => {
  await cluster?.stop();
  await removeFolder(folder);
});

async function busFor(t, options = {}) {
  const bus = await Bus.connect({ url: cluster.url, name: 'test', ...options });
  t.after(() => bus.close());
  return bus;
}

const asHost = { onTrouble() {} };
const recordOf = (name, turn) => ({ format: 1, name, versions: [], turn });

async function stored(bus, subject) {
  const all = [];
  for await (const message of new Stream(bus, STREAM.inbox).each(subject)) all.push(message);
  return all;
}

/** Calls `step` with 1, 2, … before, while and after the leader is killed, and gives the count. */
async function acrossLoss(leader, step) {
  let [count, last] = [0, Infinity];
  const working = (async () => {
    while (count < last) await step(++count);
  })();
  const losing = (async () => {
    await until('work has begun', () => count > 5);
    await leader.kill();
    last = count + 10;
  })();
  try {
    // A host tries again for ever, so without a limit a cluster that has lost its quorum would hang the test.
    await pTimeout(Promise.all([working, losing]), {
      milliseconds: 180_000,
      fallback() {
        const logs = cluster.nodes.map(({ name, log }) => `${name}:\n${log.slice(-3000)}`);
        throw new Error(`The work did not go on without ${leader.name}.\n${logs.join('\n')}`);
      },
    });
  } finally {
    await leader.start();
    await cluster.ready();
  }
  return count;
}

test('hosts that start at once, before the cluster has a leader, make everything with three replicas', async (t) => {
  await cluster.nodes[0].start();
  const troubles = [];
  const buses = await Promise.all(
    range(4).map(() => busFor(t, { onTrouble: (text) => troubles.push(text) })),
  );
  const made = Promise.all(buses.map((bus) => ensureStreams(bus).then(() => ensureConsumers(bus))));
  await until('a host waits', () => troubles.some((text) => text.includes('tried again')));
  assert.deepEqual((await Promise.all([made, cluster.start()]))[0].flat(), []);
  await cluster.ready();
  const [bus] = buses;
  for (const name of STREAM_NAMES) assert.equal((await bus.jsm.streams.info(name)).config.num_replicas, 3);
  for (const [stream, name] of [
    [STREAM.commands, 'intake'],
    [STREAM.control, 'arrivals'],
    [STREAM.inbox, 'arrivals'],
    [STREAM.alarms, 'alarms'],
  ])
    assert.equal((await bus.jsm.consumers.info(stream, name)).cluster.replicas.length, 2);
  assert.doesNotMatch(String(await inspectBus(bus)), /replicas/);
});

test('a repeat that meets its first try in flight is stored, and deleted, once', async (t) => {
  const bus = await busFor(t);
  for (const turn of range(20)) {
    const publish = () => bus.call(() => bus.js.publish('vm.inbox.twice', '', { msgID: `twice-${turn}` }));
    const [first, second] = await Promise.all([publish(), publish()]);
    assert.equal(first.seq, second.seq);
    await Promise.all(range(2).map(() => new Stream(bus, STREAM.inbox).delete(first.seq)));
  }
  assert.deepEqual(await stored(bus, 'vm.inbox.twice'), []);
});

test("a client's messages are each stored once and in order, and deleted, across the loss of a leader", async (t) => {
  const bus = await busFor(t);
  const count = await acrossLoss(await cluster.leaderOf(STREAM.inbox), async (turn) => {
    await submit(bus, 'vm.inbox.kept', Buffer.from(String(turn)), []);
    await submit(bus, 'vm.inbox.gone', Buffer.from(''), []);
    for (const { position } of await stored(bus, 'vm.inbox.gone'))
      await new Stream(bus, STREAM.inbox).delete(position.seq);
  });
  const kept = await stored(bus, 'vm.inbox.kept');
  assert.deepEqual(
    kept.map(({ data }) => Number(Buffer.from(data).toString())),
    range(count),
  );
  assert.deepEqual(await stored(bus, 'vm.inbox.gone'), []);
});

test('the only writer of a record wins every compare-and-set across the loss of a leader', async (t) => {
  const table = (await busFor(t, asHost)).templates;
  let revision = 0;
  await acrossLoss(await cluster.leaderOf('KV_torpor_templates'), async (turn) => {
    revision = await table.put('lone', recordOf('lone', turn), revision);
    assert.ok(revision);
  });
  assert.equal((await table.get('lone')).revision, revision);
});

test('of rival writers of a record, one wins', async (t) => {
  const tables = await Promise.all(range(3).map(async () => (await busFor(t, asHost)).templates));
  let revision = 0;
  for (const turn of range(10)) {
    const puts = tables.map((table, rival) => table.put('prize', recordOf('prize', [turn, rival]), revision));
    const won = (await Promise.all(puts)).filter(Boolean);
    assert.equal(won.length, 1);
    [revision] = won;
  }
});

test('a pull that dies with its leader is made again, on a connection that never broke', async (t) => {
  const leader = await cluster.leaderOf(STREAM.commands, 'intake');
  const url = `127.0.0.1:${cluster.nodes.find((node) => node !== leader).port}`;
  const bus = await busFor(t, { ...asHost, url });
  const [stop, heard] = [new AbortController(), new Set()];
  const consuming = consume(bus, 'urgent', {
    handle: ({ data }) => Promise.resolve(Boolean(heard.add(Number(Buffer.from(data).toString())))),
    onError: (text) => t.diagnostic(text),
    signal: stop.signal,
  });
  let longestMs = 0;
  const count = await acrossLoss(leader, async (turn) => {
    const startMs = performance.now();
    await submit(bus, 'urgent.test.delete', Buffer.from(String(turn)), []);
    await until('it is heard', () => heard.has(turn), 30_000);
    longestMs = Math.max(longestMs, performance.now() - startMs);
  }).finally(() => stop.abort());
  await consuming;
  assert.deepEqual([...heard], range(count));
  t.diagnostic(`The longest pause was ${Math.round(longestMs)} ms.`);
});

test('a server that can start without taking part in its cluster is reported', async (t) => {
  const bus = await busFor(t, asHost);
  const isReported = /without taking part in its cluster.*Upgrade it/.test(String(await inspectBus(bus)));
  assert.equal(isReported, bus.nc.info.version.startsWith('2.10.'));
});

test('a stream with too few replicas is reported', async (t) => {
  const bus = await busFor(t, asHost);
  await bus.call(() => bus.jsm.streams.delete(STREAM.logs));
  await ensureStreams(bus, { replicas: 1 });
  assert.match((await inspectBus(bus)).join('\n'), /fewer than 3 replicas.*: TORPOR_LOGS\. Raise/);
});

test('a write that meets its own first try in flight is not taken for lost', async (t) => {
  const table = (await busFor(t, asHost)).templates;
  let revision = 0;
  for (const turn of range(50)) {
    const both = await Promise.all(range(2).map(() => table.put('own', recordOf('own', turn), revision)));
    assert.ok(both[0]);
    assert.equal(both[0], both[1]);
    [revision] = both;
  }
});
