// Uses the `nats` 2.x package and JSON, and nothing of Torpor's own client.
import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { connect, headers } from 'nats';
import { assertMatches, checkEvents, officialSchema } from '../../support/check-events.js';
import { range, until } from '../../support/until.js';
import { AGENT, useWorld } from '../../support/world.js';

const world = useWorld({ agent: false });

describe('a plain NATS client', () => {
  let nc;
  let count = 0;
  before(async () => {
    const { host, username, password } = new URL(world.url);
    nc = await connect({ servers: host, user: username, pass: password });
  });
  after(() => nc.close());

  /** Subscribes to the outcome, publishes, and waits. */
  async function exchange(subject, body, outcomePrefix, fields = { 'Torpor-Id': `r${++count}` }) {
    const given = headers();
    for (const [name, value] of Object.entries(fields)) given.set(name, value);
    const outcomes = nc.subscribe(`${outcomePrefix}.*`, { max: 1, timeout: 90_000 });
    const { seq } = await nc.jetstream().publish(subject, body, { headers: given });
    for await (const message of outcomes) return { message, seq };
  }

  async function command(subject, body, name = body.vm, fields = undefined) {
    const { message } = await exchange(
      subject,
      typeof body === 'string' ? body : JSON.stringify(body),
      `result.${name}`,
      fields,
    );
    assertMatches('result', message.json());
    return message.json();
  }

  const send = async (vm, body, fields) =>
    (await exchange(`vm.inbox.${vm}`, body, `vm.reply.${vm}`, fields)).message;
  const status = async (subject, body) =>
    (await nc.request(subject, JSON.stringify(body), { timeout: 10_000 })).json();

  test('does the whole job', async () => {
    const heard = [];
    nc.subscribe('event.>', { callback: (_error, message) => heard.push(message) });
    const traceparent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';

    const created = await command('vm.create', { vm: 'alice', command: AGENT, labels: { team: 'a' } });
    assert.deepEqual([created.ok, created.vm.name, created.vm.state], [true, 'alice', 'running']);
    const first = await send('alice', 'append one');
    assert.equal((await command('vm.evict', { vm: 'alice' })).vm.state, 'hibernated');
    assert.deepEqual(await world.machines(), []);

    const woken = await send('alice', 'notes', { 'Torpor-Id': 'wake-up', traceparent });
    assert.equal(woken.subject, 'vm.reply.alice.wake-up');
    assert.deepEqual(
      [woken.json().count, woken.json().pid, woken.json().notes],
      [2, first.json().pid, ['one']],
    );
    assert.notEqual(woken.headers.get('Torpor-Generation'), first.headers.get('Torpor-Generation'));
    assert.equal(woken.headers.get('traceparent'), traceparent);

    assert.equal((await command('snapshot.take', { vm: 'alice', snapshot: 'agent' })).snapshot.name, 'agent');
    assert.equal((await command('vm.create', { vm: 'bob', snapshot: 'agent' })).vm.parent.vm, 'alice');
    assert.equal((await send('bob', 'count')).json().count, 3);
    assert.equal((await command('snapshot.take', { vm: 'bob', snapshot: 'winner' })).ok, true);
    assert.equal((await command('vm.restore', { vm: 'alice', snapshot: 'winner' })).vm.generation.counter, 3);
    assert.equal((await send('alice', 'count')).json().count, 4);
    const executed = await command('vm.exec', {
      vm: 'alice',
      command: ['sh', '-c', 'cat - /root/notes; exit 3'],
      stdin: 'in\n',
    });
    assert.deepEqual([executed.exitCode, executed.stdout], [3, 'in\none\n']);

    const page = await status('status.vm.list', { limit: 1 });
    assertMatches('status.vm.list.response', page);
    assert.deepEqual([page.vms.map(({ name }) => name), page.next], [['alice'], 'alice']);
    assert.equal((await status('status.vm.list', { after: page.next })).vms[0].name, 'bob');
    assert.deepEqual((await status('status.vm.get', { vm: 'alice' })).vm.labels, { team: 'a' });
    assert.equal((await status('status.vm.get', { vm: '*' })).error.code, 'invalid_request');
    assert.equal((await command('snapshot.delete', { snapshot: 'winner' }, 'winner')).ok, true);
    assert.equal((await command('vm.delete', { vm: 'alice' })).vm.state, 'deleted');

    const events = checkEvents(heard.map((message) => message.json()));
    const ofAlice = events.filter(({ subject, data }) => subject === 'alice' && data.reason !== 'quiet');
    assert.deepEqual(
      ofAlice.map(({ type }) => type.replace('torpor.', '')),
      [
        'vm.created',
        'vm.restored',
        'vm.evicted',
        'vm.restored',
        'snapshot.taken',
        'vm.restored',
        'exec.started',
        'exec.finished',
        'vm.deleted',
      ],
    );
    const wake = ofAlice[3];
    assert.deepEqual(
      [wake.causationid, wake.traceparent, wake.data.reason],
      ['wake-up', traceparent, 'wake'],
    );
    assert.equal(wake.data.generation.token, woken.headers.get('Torpor-Generation'));
    assert.equal(heard[1].subject, 'event.vm.restored.alice');
    assert.equal(heard[1].headers.get('Content-Type'), 'application/cloudevents+json');
  });

  const skip =
    !officialSchema && 'set CLOUDEVENTS_SCHEMA to the JSON schema from github.com/cloudevents/spec';
  test('reads events that the official CloudEvents schema accepts', { skip }, async () => {
    const events = await world.events();
    assert.ok(events.length > 10);
    for (const event of events) assert.ok(officialSchema(event), JSON.stringify(officialSchema.errors));
    assert.equal(officialSchema({ ...events[0], id: undefined }), false);
  });

  test('needs no header: the id comes from the receipt', async () => {
    const { message, seq } = await exchange(
      'vm.create',
      '{"vm":"bare","snapshot":"agent"}',
      'result.bare',
      {},
    );
    assert.equal(message.subject, `result.bare.seq-${seq}`);
    const reply = await exchange('vm.inbox.bare', '', 'vm.reply.bare', {});
    assert.equal(reply.message.subject, `vm.reply.bare.seq-${reply.seq}`);
    assert.equal(reply.message.json().count, 3);
  });

  test('hears the first outcome of a repeat, which does no work and wakes nothing', async () => {
    const exec = () =>
      command(
        'vm.exec',
        { vm: 'echo', command: ['sh', '-c', 'echo x >> /tmp/runs; cat /tmp/runs'] },
        'echo',
        { 'Torpor-Id': 'once' },
      );
    const first = await send('echo', 'count', { 'torpor-id': 'same', 'TORPOR-SNAPSHOT': 'agent' });
    const executed = await exec();
    await world.sleep('echo');

    const again = await send('echo', 'count', { 'Torpor-Id': 'same' });
    assert.deepEqual([again.subject, again.string()], ['vm.reply.echo.same', first.string()]);
    assert.deepEqual(await exec(), executed);
    assert.equal((await world.asleep('echo')).generation.counter, 1);
    const { state } = await (
      await nc.jetstreamManager()
    ).streams.info('TORPOR_REPLIES', { subjects_filter: 'vm.reply.echo.*' });
    assert.deepEqual(state.subjects, { 'vm.reply.echo.same': 1 });
  });

  test('need not wait for a create, or for a delete before it, to send a message', async () => {
    for (const round of range(3)) {
      const answered = nc.subscribe('vm.reply.hasty.*', { max: 1, timeout: 90_000 });
      const js = nc.jetstream();
      await js.publish('vm.delete', '{"vm":"hasty"}');
      await js.publish('vm.create', '{"vm":"hasty","snapshot":"agent"}');
      await js.publish('vm.inbox.hasty', 'count');
      for await (const message of answered)
        assert.equal(message.json().count, 3, `round ${round} reached a new VM`);
    }
  });

  test('may write a command with a BOM, CRLF and a trailing newline', async () => {
    const result = await command('vm.evict', '\ufeff{\r\n  "vm": "nobody"\r\n}\r\n', 'nobody');
    assert.equal(result.error.code, 'not_found');
  });

  const BAD_COMMANDS = [
    [
      'malformed JSON',
      'vm.create',
      '{"vm": "x", "env": {"KEY": "hunter2"',
      '_',
      'invalid_request',
      /malformed JSON/,
    ],
    ['an empty body', 'vm.evict', '', '_', 'invalid_request', /malformed JSON/],
    ['a body that is no object', 'vm.evict', '["x"]', '_', 'invalid_request', /expected object/],
    [
      'an unknown field',
      'vm.create',
      { vm: 'x', keepAlive: '5s' },
      'x',
      'invalid_request',
      /unknown field "keepAlive"/,
    ],
    ['the name *', 'vm.delete', { vm: '*' }, '_', 'invalid_request', /"vm": use 1 to 63 letters/],
    ['the name a.b', 'vm.create', { vm: 'a.b' }, '_', 'invalid_request', /"vm": use 1 to 63 letters/],
    ['the snapshot >', 'snapshot.delete', { snapshot: '>' }, '_', 'invalid_request', /"snapshot"/],
    [
      'a duration without a unit',
      'vm.create',
      { vm: 'x', keepalive: '30' },
      'x',
      'invalid_request',
      /"keepalive": use a duration/,
    ],
    [
      'an oversized body',
      'vm.exec',
      { vm: 'x', command: ['cat'], stdin: 'x'.repeat(900_000) },
      'x',
      'too_large',
      /limit is 524288/,
    ],
    [
      'oversized options',
      'vm.create',
      { vm: 'x', env: { A: 'x'.repeat(200_000) } },
      'x',
      'too_large',
      /limit is 131072/,
    ],
    [
      'too much memory',
      'vm.create',
      { vm: 'x', memoryMib: 9999 },
      'x',
      'invalid_request',
      /template allows 1024/,
    ],
    ['an unknown VM', 'vm.restore', { vm: 'x' }, 'x', 'not_found', /no VM named x/],
    [
      'an unknown template',
      'vm.create',
      { vm: 'x', template: 'default@9' },
      'x',
      'not_found',
      /no template default@9/,
    ],
    [
      'an unknown snapshot',
      'vm.create',
      { vm: 'x', snapshot: 'nope' },
      'x',
      'not_found',
      /no snapshot named nope/,
    ],
    ['an unknown command', 'vm.explode', { vm: 'x' }, 'x', 'unsupported', /"vm.explode" is not a command/],
  ];
  for (const [what, subject, body, name, code, message] of BAD_COMMANDS) {
    test(`gets ${code} for ${what}`, async () => {
      const { ok, error } = await command(subject, body, name);
      assert.deepEqual([ok, error.code, error.retryable], [false, code, false]);
      assert.match(error.message, message);
      const { data } = (await world.events(undefined, 'command.rejected')).at(-1);
      assert.deepEqual([data.command, data.error], [subject, error]);
      assert.doesNotMatch(error.message, /hunter2/);
    });
  }

  test('gets a typed error for each bad message, which is kept, and no other VM is touched', async () => {
    await command('vm.create', { vm: 'bystander', snapshot: 'agent' });
    const cases = [
      ['*', '_', {}, 'invalid_request'],
      ['>', '_', {}, 'invalid_request'],
      ['a.b', '_', {}, 'invalid_request'],
      ['ghost', 'ghost', {}, 'not_found'],
      ['ghost', 'ghost', { 'Torpor-Template': 'nope' }, 'not_found'],
      ['ghost', 'ghost', { 'Torpor-Template': '*' }, 'invalid_request'],
      ['bystander', 'bystander', { 'Torpor-Id': 'a.b' }, 'invalid_request'],
      ['bystander', 'bystander', { Padding: 'x'.repeat(9000) }, 'too_large'],
    ];
    const jsm = await nc.jetstreamManager();
    for (const [index, [address, name, fields, code]] of cases.entries()) {
      const { message, seq } = await exchange(
        `vm.inbox.${address}`,
        `text ${index}`,
        `vm.reply.${name}`,
        fields,
      );
      assert.deepEqual([message.headers.get('Torpor-Error'), message.json().code], [code, code], address);

      const told = async () =>
        (await world.events(undefined, 'message.deadlettered')).find(({ data }) => data.id === `seq-${seq}`);
      const { data } = await until('its event is stored', told);
      const letter = (await jsm.streams.getMessage('TORPOR_DEAD', { last_by_subj: data.letter })).json();
      assertMatches('dead-letter', letter);
      assert.equal(
        (await jsm.streams.getMessage('TORPOR_DEAD', { last_by_subj: letter.body })).string(),
        `text ${index}`,
      );
    }
    assert.equal((await send('bystander', 'count')).json().count, 3);
  });

  test('can have a message of the very largest size dead-lettered', async () => {
    const answered = nc.subscribe('vm.reply.ghost.*', { max: 1, timeout: 90_000 });
    await nc.jetstream().publish('vm.inbox.ghost', new Uint8Array(nc.info.max_payload));
    for await (const message of answered) assert.equal(message.json().code, 'not_found');
  });
});
