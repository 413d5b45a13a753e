import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { connect } from 'torpor';
import { START } from '#dist/schemas/records/position.js';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureConsumers } from '#dist/src/bus/streams/consumers.js';
import { inspectBus } from '#dist/src/bus/connection/inspect.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { migrate } from '#dist/src/bus/streams/migrations/migrate.js';
import { asDenial } from '#dist/src/bus/connection/refusals.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { STREAM, STREAM_NAMES } from '#dist/src/bus/streams/definitions.js';
import { submit } from '#dist/src/bus/storage/submit.js';
import { notice } from '#dist/src/lifecycle/transitions/change.js';
import { setUpVersion1 } from '../../src/bus/version-1.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { until } from '../../support/until.js';
import { startDeployedBus } from './bus.js';

const USERS = ['host', 'migrator', 'operator', 'gateway', 'publisher', 'publisher-alice', 'auditor'];
const FORBIDDEN = { code: 'forbidden', message: /does not let this user .* Connect as a user that may/ };

let folder, cluster;
const [buses, clients] = [{}, {}];
before(async () => {
  folder = await makeFolder();
  cluster = await startDeployedBus(folder);
  for (const user of USERS) {
    buses[user] = await Bus.connect({ url: cluster.url, name: user, credentials: cluster.as(user) });
    clients[user] = await connect({ url: cluster.url, ...cluster.as(user) });
  }
  // The bus that the tests use is one that the migrator has brought up from the release's.
  await setUpVersion1(buses.host, { replicas: 3 });
  const unused = { format: 1, name: 'ghost', owner: null, epoch: 1, attempts: null, vm: null };
  const cursors = { control: START, inbox: START, answered: START, outbox: { events: [], results: [] } };
  await buses.host.vms.put('ghost', { ...unused, ...cursors }, 0);
  await submit(buses.operator, 'vm.evict', Buffer.from('{"vm":"queued"}'), []);
  await migrateAs('migrator');
  await ensureStreams(buses.host);
  await ensureConsumers(buses.host);
});
after(async () => {
  await Promise.all([...Object.values(buses), ...Object.values(clients)].map((each) => each.close()));
  await cluster?.stop();
  await removeFolder(folder);
});

function migrateAs(user) {
  const open = (options) =>
    Bus.connect({ url: cluster.url, name: user, credentials: cluster.as(user), ...options });
  return migrate(open, { progress() {} });
}

/** Fails unless just these users may do it. The gateway may do whatever the operator may, but sign as it. */
async function assertOnly(named, what, attempt) {
  const isShared = named.includes('operator') && !what.startsWith('torpor.signer.');
  const users = USERS.filter((user) => named.includes(user) || (user === 'gateway' && isShared));
  const allowed = [];
  for (const user of USERS) {
    await attempt(buses[user]).then(
      () => allowed.push(user),
      (error) => assert.ok(asDenial(error), error),
    );
  }
  assert.deepEqual(allowed, users, what);
}

test('the migrator has changed streams and records, and given new streams three replicas', async () => {
  assert.equal(await buses.host.vms.get('ghost'), undefined);
  assert.ok(await new Stream(buses.host, STREAM.control).last('torpor.control.queued'));
  for (const name of STREAM_NAMES)
    assert.equal((await buses.host.jsm.streams.info(name)).config.num_replicas, 3);
});

test('a host finds no fault, and hears the sync setting of every server', async () => {
  assert.deepEqual(await inspectBus(buses.host), []);
  const heard = [];
  for await (const answer of await buses.host.nc.requestMany('torpor.bus.settings', '', {
    strategy: 'count',
    maxMessages: 3,
    maxWait: 10_000,
  }))
    heard.push(answer.json().data.jetstream.config.sync_always);
  assert.deepEqual(heard, [true, true, true]);
});

test('each stream is read only by those who need it', async () => {
  const more = {
    TORPOR_REPLIES: ['publisher'],
    TORPOR_CHUNKS: ['publisher'],
    TORPOR_EVENTS: ['auditor'],
    TORPOR_FULL: ['publisher', 'publisher-alice'],
  };
  for (const stream of STREAM_NAMES) {
    await assertOnly(['host', 'migrator', 'operator', ...(more[stream] ?? [])], stream, (bus) =>
      new Stream(bus, stream).last('none'),
    );
  }
});

test('each stored subject is written only by those who need it', async () => {
  const hostsOwn = [
    'torpor.fork.a.b.c',
    'torpor.descendants.a',
    'torpor.host.h',
    'torpor.alarm.a',
    'torpor.control.a',
    'torpor.effect.vm.u.k',
    'torpor.id.reply.a.1',
    'torpor.held.a.1-1',
    'torpor.full.a',
    'torpor.fleet.version',
    '$KV.torpor_timers.a',
    '$KV.torpor_vms.a',
  ];
  const outcomes = ['vm.reply.a.1', 'vm.chunk.a.1', 'vm.outbox.a', 'result.a.1', 'dead.letter.a.1'];
  const writers = [
    [['host', 'migrator'], hostsOwn],
    [['host'], [...outcomes, 'event.vm.created.a']],
    [
      ['operator'],
      [
        'vm.exec',
        'template.delete',
        'effect.settle',
        'letter.resend',
        'urgent.snapshot.delete',
        'dead.outbound.a.b.c',
      ],
    ],
    [
      ['host', 'operator'],
      ['snapshot.take', 'vm.fork', 'vm.delete', 'urgent.vm.delete'],
    ],
    [['migrator', 'operator'], ['torpor.hook.a']],
    [['host', 'gateway'], ['event.access.denied.a']],
    [['host', 'migrator', 'gateway'], ['torpor.signer.proxy.a']],
    ...['operator', 'gateway', 'publisher', 'publisher-alice'].map((user) => [
      ['migrator', user],
      [`torpor.signer.user.${user}`],
    ]),
    [
      ['host', 'migrator', 'operator'],
      ['torpor.fleet.store-collector', 'torpor.fleet.store-report'],
    ],
    // A host sends a dead letter again, in parts if it is large.
    [
      ['host', 'operator', 'publisher'],
      ['vm.inbox.bob', 'vm.part.bob.k.0'],
    ],
    [
      ['host', 'operator', 'publisher', 'publisher-alice'],
      ['vm.inbox.alice', 'vm.part.alice.k.0'],
    ],
  ];
  for (const [users, subjects] of writers) {
    for (const subject of subjects)
      await assertOnly(users, subject, (bus) =>
        new Stream(bus, STREAM.fleet).publishAfter(subject, Buffer.from('{}'), [], 0),
      );
  }
});

test('each subject is heard only by those who need it', async () => {
  const listeners = {
    '>': [],
    '_INBOX.>': [],
    '_INBOX.host.x': ['host'],
    '$KV.torpor_vms.a': [],
    'vm.create': [],
    'vm.inbox.alice': [],
    'torpor.offer.h': ['host'],
    'live.host.h': ['host'],
    'status.host.list': ['host'],
    'tunnel.control.a': ['host'],
    'tunnel.in.a.1': ['host'],
    'torpor.tunnel.h': ['host'],
    'tunnel.out.a.1': ['operator'],
    'result.a.1': ['host', 'operator'],
    'live.outbound.a': ['operator'],
    'live.webhook.a': ['gateway'],
    'vm.reply.bob.1': ['operator', 'publisher'],
    'vm.chunk.alice.1': ['operator', 'publisher', 'publisher-alice'],
    'event.*.*.*': ['operator', 'auditor'],
  };
  for (const [subject, users] of Object.entries(listeners)) {
    await assertOnly(users, subject, async ({ nc }) => {
      let denied;
      const subscription = nc.subscribe(subject, { callback: (error) => void (denied ??= error) });
      await nc.flush();
      subscription.unsubscribe();
      if (denied) throw new Error('It was denied.', { cause: denied });
    });
  }
});

test("a tunnel's subjects are written only by its two ends, and the log of webhooks by a gateway", async () => {
  const writers = {
    'live.webhook.a': ['operator'],
    'torpor.delivery.h.e.i.sent': ['migrator', 'gateway'],
    'torpor.payload.d.0': ['migrator', 'gateway'],
    'torpor.noise.h.repeat': ['migrator', 'gateway'],
    'tunnel.control.a': ['operator'],
    'tunnel.in.a.1': ['operator'],
    'tunnel.out.a.1': ['host'],
    'torpor.tunnel.h': ['host', 'migrator'],
  };
  for (const [subject, users] of Object.entries(writers)) {
    await assertOnly(users, subject, ({ nc }) =>
      nc.request(subject, '', { timeout: 10_000 }).catch((error) => {
        if (!error.isNoResponders?.()) throw error;
      }),
    );
  }
});

test('an end of a tunnel hears that it may not subscribe, and that it may not send', async () => {
  const denials = [];
  const end = buses.publisher.tunnels.clientEnd('a', '1', assert.fail, (error) => denials.push(error));
  end.send(Buffer.from('x'));
  await until('both are refused', () => denials.length === 2);
  end.close();
  assert.deepEqual(denials.map(({ code, message }) => `${code}: ${message.split('. ')[0]}`).sort(), [
    'forbidden: The bus does not let this user publish to tunnel.in.a.1',
    'forbidden: The bus does not let this user subscribe to tunnel.out.a.1',
  ]);
});

test('a stored message that a consumer delivers to the subject of a key is not stored under it', async (t) => {
  const signers = new Stream(buses.host, STREAM.signers);
  await buses.host.js.publish('vm.outbox.key', JSON.stringify({ format: 1, key: 'A'.repeat(43) }));
  // The consumer, its user and the keys' leader are on one server in some rounds, and apart in others.
  for (const [round, url] of cluster.url.split(',').entries()) {
    const operator = await Bus.connect({ url, name: 'operator', credentials: cluster.as('operator') });
    t.after(() => operator.close());
    const before = (await signers.info()).state.last_seq;
    const config = { durable_name: `key-${round}`, ack_policy: 'explicit', filter_subject: 'vm.outbox.key' };
    await operator.call(() => operator.jsm.consumers.add(STREAM.outbox, config));
    const reply = 'torpor.signer.proxy.redirected';
    operator.nc.publish(`$JS.API.CONSUMER.MSG.NEXT.${STREAM.outbox}.key-${round}`, '1', { reply });
    await until('it is stored', async () => (await signers.info()).state.last_seq > before);
    assert.equal(await signers.last(reply), undefined);
  }
});

test('only the migrator changes a stream, and no role removes one', async () => {
  const verbs = { UPDATE: ['migrator'], PURGE: ['migrator'], DELETE: [] };
  for (const [verb, users] of Object.entries(verbs))
    await assertOnly(users, verb, ({ nc }) =>
      nc.request(`$JS.API.STREAM.${verb}.TORPOR_LOGS`, '', { timeout: 10_000 }),
    );
  await assertOnly(['host', 'migrator'], 'a message', (bus) => new Stream(bus, 'TORPOR_INBOX').delete(1));
});

test('the SDK says at once what a role may not do', async () => {
  const { publisher, auditor, host } = clients;
  for (const client of [publisher, auditor]) await assert.rejects(client.create('a'), FORBIDDEN);
  await assert.rejects(host.evict('a'), FORBIDDEN);
  await assert.rejects(publisher.events().next(), FORBIDDEN);
  await assert.rejects(publisher.readLetter('a', '1-1'), FORBIDDEN);
  await assert.rejects(auditor.send('alice', 'x'), FORBIDDEN);
  await assert.rejects(clients['publisher-alice'].send('bob', 'x'), FORBIDDEN);
  for (const client of [publisher, auditor]) await assert.rejects(client.get('a'), FORBIDDEN);
  await assert.rejects(auditor.reply('alice', 'x'), FORBIDDEN);
});

test('an auditor and an operator can subscribe, each to what it may read', async () => {
  const cause = { id: 'c', position: { seq: 1, timeUs: 1 } };
  await buses.host.events.publish(notice({ kind: 'host.lost', data: { host: 'h' } }, 'h', cause));
  await buses.host.js.publish('vm.outbox.b', 'said');
  for (const [user, source, vm] of [
    ['auditor', 'events', 'h'],
    ['operator', 'outbox', 'b'],
  ]) {
    const heard = [];
    const subscription = await clients[user].subscribe(user, (item) => heard.push(item), { source, vm });
    await until(`${user} has heard`, () => heard.length > 0);
    await subscription.close();
    assert.equal((await buses.host.jsm.consumers.info(STREAM[source], `user-${user}`)).num_ack_pending, 0);
    assert.equal(await clients[user].unsubscribe(user, source), true);
  }
  await assert.rejects(
    clients.auditor.subscribe('a', () => {}, { source: 'replies' }),
    FORBIDDEN,
  );
});

test('a host with the wrong user or inbox stops, and does not wait for the bus', async (t) => {
  const start = async (credentials) => {
    const bus = await Bus.connect({ url: cluster.url, name: 'host', credentials, onTrouble() {} });
    t.after(() => bus.close());
    await ensureStreams(bus);
  };
  await assert.rejects(start(cluster.as('auditor')), FORBIDDEN);
  await assert.rejects(start({ ...cluster.as('host'), inboxPrefix: '_INBOX.other' }), {
    code: 'forbidden',
    message: /Set NATS_INBOX_PREFIX/,
  });
});
