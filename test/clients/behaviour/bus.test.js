// What each client does on a bus that has no host: events, subscriptions, refusals, and a full stream.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after, before } from 'node:test';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { makeFolder, removeFolder } from '../../support/folders.js';
import { range, until } from '../../support/until.js';
import { all, testClients } from '../support/clients.js';

const world = {};
before(async () => {
  world.folder = await makeFolder();
  world.server = await startNatsServer({ folder: world.folder });
  world.url = world.server.url;
  world.bus = await Bus.connect({ url: world.url, name: 'test' });
  await ensureStreams(world.bus);
});
after(async () => {
  await world.bus.close();
  await world.server.stop();
  await removeFolder(world.folder);
});

function eventOf(subject, number, time = new Date()) {
  const fixed = { specversion: '1.0', source: '/test', datacontenttype: 'application/json', later: 'kept' };
  const type = number % 2 ? 'torpor.vm.deleted' : 'torpor.moon.landed';
  return {
    ...fixed,
    id: randomUUID(),
    type,
    subject,
    time: time.toISOString(),
    data: { uid: 'u', reason: 'new', number },
  };
}

testClients(
  world,
  'events are filtered and followed, and those of a later release are passed on',
  async (client) => {
    const vm = randomUUID();
    const events = range(600).map((number) =>
      eventOf(vm, number, new Date(Date.now() - (number < 3 ? 7_200_000 : 0))),
    );
    await Promise.all(events.map((event) => world.bus.events.publish(event)));
    const { seq: other } = await world.bus.js.publish(`event.vm.deleted.${vm}`, 'not an event');
    const skipped = [];
    const stored = await all(client.storedEvents({ vm, onOther: (seq) => skipped.push(seq) }));
    assert.deepEqual([stored.map(({ event }) => event), skipped], [events, [other]]);
    assert.deepEqual(await all(client.events({ vm, last: 3 })), events.slice(-3));
    assert.deepEqual(await all(client.events({ vm, until: '1h' })), events.slice(0, 2));
    assert.deepEqual(
      await all(client.events({ vm, since: new Date(Date.now() - 3_600_000) })),
      events.slice(2),
    );
    assert.deepEqual(await all(client.events({ vm, type: 'moon.*', after: stored[597].seq })), [events[599]]);
    const followed = [];
    for await (const event of await client.events({ vm, last: 1, follow: true })) {
      if (followed.push(event.data.number) === 2) break;
      await world.bus.events.publish(eventOf(vm, 601));
    }
    assert.deepEqual(followed, [600, 601]);
  },
);

testClients(
  world,
  'a subscription retries in order, and the next subscriber goes on from there',
  async (client) => {
    const vm = randomUUID();
    const [heard, errors] = [[], []];
    const handle = ({ data }, { attempt }) => {
      heard.push(`${data.number}/${attempt}`);
      if (heard.length === 1) throw new Error('not yet');
    };
    for (const number of [1, 2]) await world.bus.events.publish(eventOf(vm, number));
    const first = await client.subscribe(vm, handle, { vm, onError: ({ message }) => errors.push(message) });
    await until('both are handled', () => heard.length === 3);
    await first.close();
    await world.bus.events.publish(eventOf(vm, 3));
    await assert.rejects(client.subscribe(vm, handle), { code: 'conflict' });
    const second = await client.subscribe(vm, handle, { vm });
    await until('the third is handled', () => heard.length === 4);
    assert.deepEqual([await client.unsubscribe(vm), await client.unsubscribe(vm)], [true, false]);
    await (second.ended ?? second.wait());
    assert.deepEqual([heard.slice(0, 3), heard[3][0], errors], [['1/1', '1/2', '2/1'], '3', ['not yet']]);
  },
);

testClients(world, 'bad input is refused before anything is sent', async (client) => {
  const refusals = [
    [() => client.send('a.*', 'x'), /use 1 to 63 letters/],
    [() => client.create('a\n'), /use 1 to 63 letters/],
    [() => client.create('a', { memory: 5 }), /unknown field "memory"/],
    [() => client.create('a', { keepalive: 'soon' }), /"keepalive": use a duration/],
    [() => client.create('a', { ttl: 30 }), /"ttl": .*use a duration/],
    [() => client.exec('a', 'x', { env: { 'A=B': 'x' } }), /no "=" and no space/],
    [() => client.send('a', 'x', { wait: '1M' }), /use a duration/],
    [() => client.send('a', 'x', { wait: '0s' }), /above zero/],
    [() => client.send('a', 'x', { header: {} }), /has no option "header"/],
    [() => client.post('a', 'x', { headers: { A: 'b\r\nNats-Rollup: all' } }), /Invalid header/],
    [() => client.call('vm.fly', { vm: 'a' }), /There is no command "vm.fly"/],
    [() => all(client.events({ type: 'vm.>' })), /use a type such as/],
    [() => all(client.events({ since: '2026-03-01T12:00:00' })), /Invalid "since"/],
    [() => client.readLetter('a', '*'), /that the list shows/],
  ];
  const stored = async () => (await world.bus.jsm.streams.info('TORPOR_INBOX')).state.last_seq;
  const before = await stored();
  for (const [call, message] of refusals)
    await assert.rejects(call(), { code: 'invalid_request', retryable: false, message });
  assert.equal(await stored(), before);
  const headers = { A: 'x'.repeat(20_000) };
  await assert.rejects(client.post('a', 'x'.repeat(1_030_000), { headers }), { code: 'too_large' });
  await assert.rejects(client.post('a', 'x'.repeat((36 << 20) + 1)), { code: 'too_large' });
});

testClients(
  world,
  'a full inbox refuses large messages, and a full stream still takes a delete',
  async (client, { t }) => {
    const [vm, { jsm, backlog }] = [randomUUID(), world.bus];
    await backlog.marks.put(vm, { format: 1, inboxSeq: 0, partsSeq: 0 }, 0);
    await assert.rejects(client.post(vm, 'x'.repeat(9000)), { code: 'queue_full', message: /128 MiB/ });
    await client.post(vm, 'small');
    const { config, state } = await jsm.streams.info('TORPOR_INBOX');
    await jsm.streams.update('TORPOR_INBOX', { ...config, max_msgs: state.messages });
    t.after(() => jsm.streams.update('TORPOR_INBOX', config));
    await assert.rejects(client.post(vm, 'small'), { code: 'queue_full', retryable: true });
    await assert.rejects(client.delete(vm, { wait: '50ms' }), {
      code: 'timeout',
      message: /Check that a host is running/,
    });
    const urgent = await jsm.streams.getMessage('TORPOR_COMMANDS', { last_by_subj: 'urgent.vm.delete' });
    assert.deepEqual(urgent.json(), { vm });
  },
);

testClients(world, 'an outbound letter is read, resent and deleted', async ({ outboundLetters }, { t }) => {
  const [vm, letter, target] = [randomUUID(), 'a'.repeat(20), randomUUID()];
  const view = {
    vm,
    letter,
    target,
    id: 'e',
    type: 'torpor.message.replied',
    sentAt: new Date().toISOString(),
    attempts: 3,
    reason: '500',
  };
  await world.bus.outboundLetters.keep({ ...view, format: 1, said: { id: 'm' } }, Buffer.of(255));
  assert.deepEqual(await outboundLetters.list(vm), [view]);
  assert.deepEqual((await outboundLetters.read(vm, letter)).event.data, { id: 'm', base64: '/w==' });
  await assert.rejects(outboundLetters.resend(vm, letter), {
    code: 'no_host',
    message: /No running gateway/,
  });
  const resent = [];
  t.after(
    world.bus.live.outbound(target).serve((request) => Promise.resolve({ ok: resent.push(request) > 0 })),
  );
  await world.bus.nc.flush();
  await outboundLetters.resend(vm, letter);
  assert.deepEqual(resent, [{ vm, letter }]);
  await outboundLetters.delete(vm, letter);
  await assert.rejects(outboundLetters.read(vm, letter), { code: 'not_found' });
});
