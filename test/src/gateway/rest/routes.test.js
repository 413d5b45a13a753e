// All that needs no real guest.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { LIMITS } from '#dist/schemas/limits.js';
import { Scope } from '#dist/schemas/config/gateway.js';
import { Commands } from '#dist/src/client/workbench/commands.js';
import { Torpor } from '#dist/src/client/client.js';
import { ROUTES } from '#dist/src/gateway/rest/table.js';
import { modelHost } from '../../../support/model-fleet.js';
import { range, until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { apiFor } from './http.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });
const TRACE = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
const LIMITED = { ann: { scopes: 'admin', vms: ['ann-*', 'zed'] } };

const keyed = (key) => ({ headers: { 'idempotency-key': key } });
const namesOf = (items) => items.map(({ name }) => name);
const lineOf = ({ method, path }) =>
  `${method} ${path
    .replace('{letter}', '1-1')
    .replace('{link}', '0'.repeat(24))
    .replace('{delivery}', '0'.repeat(20))
    .replace(/\{\w+\}/g, 'bob')}`;
const create = (...names) => Promise.all(names.map((name) => world.client.create(name)));

describe('tokens', () => {
  test('every route refuses no token, a wrong one, and one that lacks any of its scopes', async (t) => {
    const allBut = (lacked) => Scope.options.filter((scope) => scope !== lacked && scope !== 'admin');
    const api = await apiFor(
      t,
      world,
      Object.fromEntries(Scope.options.map((scope) => [`no_${scope}`, { scopes: allBut(scope) }])),
    );
    for (const route of ROUTES) {
      await api.as(undefined).refused(401, lineOf(route));
      await api.as('unknown').refused(401, lineOf(route));
      for (const scope of route.scopes)
        assert.match(
          (await api.as(`no_${scope}`).refused(403, lineOf(route))).message,
          new RegExp(`lacks the scope "${scope}"`),
        );
      if (route.method !== 'GET') assert.ok(!route.scopes.includes('read'), route.id);
    }
    await api.as('no_manage').refused(403, 'POST /v1/vms/bob/messages?template=default', 'hello');
    await api.as('no_manage').refused(403, 'POST /v1/vms/bob/inbox?snapshot=any', 'hello');
    await api.as('no_manage').refused(400, 'POST /v1/vms/bob/inbox', 'hello', {
      headers: { 'torpor-header-torpor-template': 'default' },
    });
    assert.deepEqual(await world.client.list(), []);
  });

  test('a token for some VMs is refused wherever another VM, or the fleet, is named', async (t) => {
    const ann = (await apiFor(t, world, LIMITED)).as('ann');
    await create('ann-1', 'bob', 'zed');
    await world.client.snapshot('bob', { name: 'ann-decoy' });
    for (const route of ROUTES.filter(({ path }) => /\{vm\}|hosts|outbound|\{template\}/.test(path)))
      await ann.refused(403, lineOf(route));
    for (const path of ['events', 'letters', 'snapshots']) await ann.refused(403, `GET /v1/${path}?vm=bob`);
    for (const [status, line, body] of [
      [403, 'POST /v1/vms', { vm: 'bob-2' }],
      [403, 'POST /v1/vms', { vm: 'ann-2', secrets: ['bobs'] }],
      [403, 'PATCH /v1/vms/ann-1', { secrets: ['bobs'] }],
      [403, 'POST /v1/vms/ann-1/forks', { secrets: ['bobs'] }],
      [403, 'POST /v1/vms/ann-1/forks', { names: ['ann-2', 'bob-2'] }],
      [403, 'POST /v1/vms/zed/forks', { count: 1 }],
      [403, 'POST /v1/vms/zed/race', { run: ['true'], score: 'true' }],
      [403, 'POST /v1/vms/ann-1/race', { run: ['true'], score: 'true', options: { secrets: ['bobs'] } }],
      [403, 'POST /v1/vms/ann-1/effects/settle', { key: 'k', scope: 'family', done: true }],
      [404, 'POST /v1/vms', { vm: 'ann-2', snapshot: 'ann-decoy' }],
      [404, 'POST /v1/vms/ann-1/restore', { snapshot: 'ann-decoy' }],
      [404, 'POST /v1/vms/ann-2/messages?snapshot=ann-decoy', 'hello'],
      [404, 'POST /v1/vms/ann-2/inbox?snapshot=ann-decoy', 'hello'],
      [404, 'DELETE /v1/snapshots/ann-decoy'],
      [409, 'POST /v1/vms/ann-1/snapshots', { name: 'ann-decoy' }],
    ])
      assert.doesNotMatch((await ann.refused(status, line, body)).message, /\bbob\b(?!-)/);
    assert.deepEqual(namesOf(await world.client.list()), ['ann-1', 'bob', 'zed']);
    await world.client.deleteSnapshot('ann-decoy');

    await ann.json('POST /v1/vms/ann-1/snapshots', { name: 'mine' });
    await ann.json('POST /v1/vms/ann-1/restore', { snapshot: 'mine' });
    await ann.json('DELETE /v1/snapshots/mine');
    assert.equal((await ann.json('POST /v1/vms/ann-1/forks')).children[0].ok, true);
  });

  test("lists, cursors, trees and events show it nothing of others, and it changes no relative's", async (t) => {
    const ann = (await apiFor(t, world, LIMITED)).as('ann');
    await create('ann-1', 'Bob', 'bob', 'zed', 'zed2');
    await world.client.vm('ann-1').fork({ names: ['ann-2', 'bob-2'] });
    await world.client.vm('bob-2').fork({ names: ['ann-3'] });
    await world.client.snapshot('bob', { name: 'ann-decoy' });
    await world.client.deleteSnapshot('ann-decoy');
    await assert.rejects(world.client.deleteSnapshot('ann-decoy'), { code: 'not_found' });
    for (const vm of ['ann-none', 'bob-none']) await assert.rejects(world.client.send(vm, 'lost'));

    assert.deepEqual(namesOf((await ann.json('GET /v1/vms')).vms), ['ann-1', 'ann-2', 'ann-3', 'zed']);
    const first = await ann.json('GET /v1/vms?limit=3');
    const last = await ann.json(`GET /v1/vms?limit=3&after=${first.next}`);
    assert.deepEqual([first.next, namesOf(last.vms), last.next], ['ann-3', ['zed'], null]);
    assert.deepEqual(
      [...new Set((await ann.json('GET /v1/snapshots')).snapshots.map(({ vm }) => vm))],
      ['ann-1'],
    );
    assert.deepEqual(
      (await ann.json('GET /v1/letters')).letters.map(({ vm }) => vm),
      ['ann-none'],
    );
    assert.deepEqual(namesOf((await ann.json('GET /v1/vms/ann-1/forks?scope=family')).forks), [
      'ann-2',
      'ann-3',
    ]);
    const { roots } = await ann.json('GET /v1/vms/ann-3/tree');
    assert.deepEqual([namesOf(roots), namesOf(roots[0].forks).sort()], [['ann-1'], ['ann-2', 'ann-3']]);
    const subjects = new Set(
      (await ann.events('GET /v1/events')).slice(0, -1).map(({ data }) => data.subject),
    );
    assert.ok(subjects.has('ann-3'));
    assert.deepEqual(
      [...subjects].filter((name) => !/^(ann-(\d.*|none)|zed)$/.test(name)),
      [],
    );

    await ann.refused(403, 'POST /v1/vms/ann-3/promote', { keep: true });
    for (const verb of ['diff', 'merge'])
      await ann.refused(403, `POST /v1/vms/ann-3/${verb}`, { folder: '/data' });
    await ann.refused(403, 'POST /v1/vms/ann-2/promote');
    assert.equal((await ann.json('POST /v1/vms/ann-2/promote', { keep: true })).name, 'ann-1');
  });
});

describe('requests', () => {
  test('a VM is created, rolled back, forked, promoted and deleted', async (t) => {
    const { admin } = await apiFor(t, world);
    const ask = (vm, id) => admin.json(`POST /v1/vms/${vm}/messages`, 'hello', keyed(id));
    await admin.json('POST /v1/vms', { vm: 'life' }, { headers: { traceparent: TRACE } });
    assert.equal((await world.events('life', 'vm.created'))[0].traceparent, TRACE);
    await admin.refused(409, 'POST /v1/vms', { vm: 'life', keepalive: '1h' });
    assert.equal((await admin.json('PATCH /v1/vms/life', { keepalive: '1h' })).keepalive, '1h');

    await ask('life', 'one');
    const { name } = await admin.json('POST /v1/vms/life/snapshots');
    assert.deepEqual(namesOf((await admin.json('GET /v1/snapshots?vm=life')).snapshots), [name]);
    await ask('life', 'two');
    await admin.json('POST /v1/vms/life/restore', { snapshot: name });
    await admin.json(`DELETE /v1/snapshots/${name}`);

    const forked = await admin.json('POST /v1/vms/life/forks', { count: 2 }, keyed('a key, with spaces'));
    assert.deepEqual(
      await admin.json('POST /v1/vms/life/forks', { count: 2 }, keyed('a key, with spaces')),
      forked,
    );
    const [winner] = namesOf(forked.children);
    await ask(winner, 'three');
    await admin.json(`POST /v1/vms/${winner}/judge`, { verdict: 'won', score: 3 });
    await admin.json(`POST /v1/vms/${winner}/promote`);
    assert.equal((await admin.json('POST /v1/vms/life/evict')).state, 'hibernated');
    assert.deepEqual(await ask('life', 'four'), ['one', 'three', 'four']);
    assert.deepEqual(await ask('life', 'one'), ['one']);
    await admin.json('DELETE /v1/vms/life');
    assert.equal((await admin.json('GET /v1/vms/life')).state, 'deleted');
    assert.deepEqual((await admin.json('GET /v1/vms')).vms, []);
  });

  test('a promotion needs force if the parent has changed, and a limited token can go back to what it replaced', async (t) => {
    const ann = (await apiFor(t, world, LIMITED)).as('ann');
    const ask = (id) => ann.json('POST /v1/vms/ann-main/messages', 'hello', keyed(id));
    await create('ann-main');
    await ann.json('POST /v1/vms/ann-main/forks', { names: ['ann-fork'] });
    await ask('work');
    await ann.refused(409, 'POST /v1/vms/ann-fork/promote');
    const promote = () => ann.json('POST /v1/vms/ann-fork/promote', { force: true }, keyed('once'));
    const { replaced } = await promote();
    assert.equal((await promote()).replaced, replaced);
    assert.deepEqual(await ask('promoted'), ['promoted']);
    assert.ok((await ann.json('POST /v1/vms/ann-main/restore', { snapshot: replaced })).replaced);
    assert.deepEqual(await ask('back'), ['work', 'back']);
  });

  test('overlapping attempts take turns, and only the one that fails is rolled back', async (t) => {
    const { admin } = await apiFor(t, world);
    await create('tried');
    // The model guest runs no commands, so a message stands in for each.
    t.mock.method(Torpor.prototype, 'exec', async (vm, [id]) => {
      await world.ask(vm, 'count', { id });
      const exit = {
        exitCode: id === 'bad' ? 1 : 0,
        signal: null,
        timedOut: false,
        oomKilled: false,
        durationMs: 1,
      };
      return { ...exit, stdout: '', stderr: '', truncated: false, encoding: 'utf8' };
    });
    const attempts = await Promise.all(
      ['bad', 'good'].map((id) => admin.json('POST /v1/vms/tried/attempt', { command: [id] })),
    );
    assert.deepEqual(
      attempts.map(({ rolledBack }) => rolledBack),
      [true, false],
    );
    assert.deepEqual(await world.ask('tried', 'count', { id: 'last' }), ['good', 'last']);
  });

  test('a race whose VM changes meanwhile is a conflict, unless it has force', async (t) => {
    const { admin } = await apiFor(t, world);
    await create('raced');
    t.mock.method(Commands.prototype, 'run', () => world.ask('raced'));
    const race = { run: ['true'], score: 'true' };
    await admin.refused(409, 'POST /v1/vms/raced/race', race);
    const { replaced } = await admin.json('POST /v1/vms/raced/race', { ...race, force: true });
    assert.equal(replaced, (await world.client.get('raced')).kept[0].name);
  });

  test('a posted message is answered later, or cancelled, and what an agent left is listed', async (t) => {
    const { admin } = await apiFor(t, world);
    const posted = await admin.fetch('POST /v1/vms/post/inbox?template=default', 'pay', keyed('paid'));
    assert.deepEqual([posted.status, await posted.json()], [202, { id: 'paid' }]);
    const reply = await admin.fetch(`GET ${posted.headers.get('location')}`);
    assert.deepEqual([await reply.json(), reply.headers.get('torpor-generation-counter')], [['paid'], '1']);
    assert.match(reply.headers.get('content-security-policy'), /^sandbox/);

    const [{ key, result }] = (await admin.json('GET /v1/vms/post/effects')).effects;
    assert.equal(key, 'paid/charge');
    assert.equal(
      (await admin.json('POST /v1/vms/post/effects/settle', { key, done: true, result })).state,
      'done',
    );
    await admin.refused(409, 'POST /v1/vms/post/effects/settle', { key, done: false });
    await admin.json('POST /v1/vms/post/signals', { key: 'go/on', data: { yes: true } });
    assert.equal((await world.events('post', 'vm.signalled'))[0].data.key, 'go/on');

    const late = await admin.fetch('POST /v1/vms/post/messages?wait=50ms', 'hang');
    const id = late.headers.get('torpor-id');
    assert.deepEqual([late.status, (await late.json()).error.code], [504, 'timeout']);
    assert.deepEqual(await admin.json('POST /v1/vms/post/cancel'), { message: id });
    assert.equal((await admin.refused(409, `GET /v1/vms/post/replies/${id}`)).code, 'cancelled');
  });

  test('a dead letter that was sent in parts is read back whole, and another is resent', async (t) => {
    const { admin } = await apiFor(t, world);
    const large = Buffer.alloc(2 * LIMITS.messageBytes, Buffer.from(range(251)));
    const headers = { 'content-type': 'image/png', 'torpor-header-x-user': 'ann', cookie: 'secret' };
    await admin.refused(404, 'POST /v1/vms/absent/messages', large, { headers });
    await admin.refused(404, 'POST /v1/vms/absent/messages', 'small');
    const { letters } = await admin.json('GET /v1/letters?vm=absent');
    const [first, second] = letters.map(({ letter }) => `/v1/vms/absent/letters/${letter}`);
    const kept = (await admin.json(`GET ${first}`)).headers.filter(
      ([name]) => !/^(torpor|nats)-/i.test(name),
    );
    assert.deepEqual(Object.fromEntries(kept), { 'Content-Type': 'image/png', 'x-user': 'ann' });
    assert.ok(large.equals(Buffer.from(await (await admin.fetch(`GET ${first}/body`)).arrayBuffer())));
    await admin.json(`DELETE ${first}`);
    await create('absent');
    const { id } = await admin.json(`POST ${second}/resend`);
    assert.deepEqual(await admin.json(`GET /v1/vms/absent/replies/${id}`), [id]);
  });

  test('hosts are drained and resumed, and templates listed', async (t) => {
    const { admin } = await apiFor(t, world);
    const [{ id }] = (await admin.json('GET /v1/hosts')).hosts;
    assert.equal((await admin.json(`POST /v1/hosts/${id}/drain`, { grace: '1s' })).state, 'drained');
    assert.equal((await admin.json(`POST /v1/hosts/${id}/resume`)).state, 'serving');
    assert.deepEqual(namesOf((await admin.json('GET /v1/templates')).templates), ['default']);
    await admin.refused(404, 'DELETE /v1/templates/none@2');
  });

  test('events are replayed, resumed and followed, and a stream hears that the gateway stops', async (t) => {
    const gateway = await apiFor(t, world);
    const { admin } = gateway;
    await create('seen');
    await until('it has two events', async () => (await world.events('seen')).length === 2);
    const all = await admin.events('GET /v1/events?vm=seen&since=1h');
    assert.deepEqual(
      all.map(({ event, data }) => data.type ?? event),
      ['torpor.vm.created', 'torpor.vm.restored', 'end'],
    );
    const after = ({ id }) => ({ headers: { 'last-event-id': id } });
    assert.deepEqual(
      await admin.events('GET /v1/events?vm=seen&after=0', undefined, after(all[0])),
      all.slice(1),
    );
    assert.deepEqual(await admin.events('GET /v1/events?vm=seen&until=1h'), all.slice(2));

    const following = admin.stream('GET /v1/events?vm=seen&follow=true', undefined, after(all[1]));
    const [next] = await Promise.all([following.next(), world.client.signal('seen', 'go')]);
    assert.equal(next.value.data.type, 'torpor.vm.signalled');
    const [{ value }] = await Promise.all([following.next(), gateway.close()]);
    assert.deepEqual([value.event, value.data.error.retryable], ['error', true]);
  });

  test('a client that hangs up leaves nothing waiting on the bus', async (t) => {
    const { admin, log } = await apiFor(t, world);
    const waits = t.mock.method(Torpor.prototype, 'reply');
    const reads = t.mock.method(Torpor.prototype, 'storedEvents');
    const leaving = new AbortController();
    const waiting = assert.rejects(admin.fetch('GET /v1/vms/idle/replies/never', undefined, leaving));
    const idle = await admin.fetch('GET /v1/events?vm=idle&follow', undefined, leaving);
    assert.equal(Buffer.from((await idle.body.getReader().read()).value).toString(), ':\n\n');
    leaving.abort();
    await waiting;
    await assert.rejects(waits.mock.calls[0].result, { message: 'The client hung up.' });
    assert.equal((await reads.mock.calls[0].result.next()).done, true);
    assert.deepEqual(
      log.filter((line) => line.includes('failed')),
      [],
    );
  });
});

describe('bad input', () => {
  test('each fault is named with its place', async (t) => {
    const { admin } = await apiFor(t, world);
    for (const [line, body, pattern, headers] of [
      ['POST /v1/vms', '{"vm": ', /malformed JSON/],
      ['POST /v1/vms', { vm: 'a', keepAlive: '1s' }, /unknown field "keepAlive"/],
      ['POST /v1/vms/a/evict', { vm: 'other' }, /unknown field "vm"/],
      ['POST /v1/vms/a/exec', { command: 7 }, /"command": give a command/],
      ['POST /v1/vms/a/exec', { command: 'cat', stdin: '!', encoding: 'base64' }, /"stdin": is not base64/],
      ['POST /v1/vms/a/evict?wait=never', {}, /"wait": must be at most "24h"/],
      ['POST /v1/vms/a/evict?wait=soon', {}, /"wait": use a duration/],
      ['GET /v1/vms/a.%3E', undefined, /Invalid path: "vm"/],
      ['GET /v1/vms?limit=0', undefined, /Invalid query: "limit"/],
      ['GET /v1/events?folow=1', undefined, /unknown field "folow"/],
      ['GET /v1/events?since=yesterday', undefined, /"since"/],
      ['GET /v1/events', undefined, /Last-Event-ID/, { 'last-event-id': 'x' }],
      ['POST /v1/vms/a/attempt', { command: 'true' }, /without Idempotency-Key/, { 'idempotency-key': 'k' }],
      ['POST /v1/vms/a/inbox', 'hello', /use Idempotency-Key/, { 'torpor-id': 'k' }],
    ])
      assert.match((await admin.refused(400, line, body, { headers })).message, pattern);
    await admin.refused(415, 'POST /v1/vms/a/inbox', 'x', { headers: { 'content-encoding': 'gzip' } });
    await admin.refused(404, 'GET /v1/vms/a/logs');
  });

  test('an oversized body gets 413, a slow one 408, and neither reaches a VM', async (t) => {
    const { admin } = await apiFor(t, world);
    const posts = t.mock.method(Torpor.prototype, 'post');
    const sent = [
      admin.begin('POST /v1/vms/a/inbox', `Content-Length: ${LIMITS.largeMessageBytes + 1}`),
      admin.begin('PUT /v1/vms/a/files?path=a', `Content-Length: ${2 ** 40}`),
      admin.begin('POST /v1/vms', 'Transfer-Encoding: chunked'),
      admin.begin('POST /v1/vms/a/inbox', 'Content-Length: 1000'),
      admin.begin('POST /v1/vms/a/messages', 'Content-Length: 1000', 'Accept: text/event-stream'),
    ];
    sent[2].socket.write(`100000\r\n${' '.repeat(0x100000)}\r\n`);
    const dripping = setInterval(() => sent[3].socket.write('x'), 100);
    const statuses = await Promise.all(sent.map(({ status }) => status));
    clearInterval(dripping);
    for (const { socket } of sent) socket.destroy();
    assert.deepEqual([statuses, posts.mock.callCount()], [[413, 413, 413, 408, 408], 0]);
  });

  test('a stream goes no faster than its reader', async (t) => {
    const { admin } = await apiFor(t, world);
    const [pieces, text] = [1000, 'x'.repeat(65_536)];
    let made = 0;
    t.mock.method(Torpor.prototype, 'logs', function* () {
      while (made < pieces) yield { seq: ++made, time: new Date().toISOString(), text };
    });
    const response = await admin.fetch('GET /v1/vms/a/logs');
    // Without back-pressure, all would have been made before this is answered.
    await admin.json('GET /v1/vms');
    assert.ok(made < pieces / 2, `${made} were made`);
    await response.body.pipeTo(new WritableStream());
    assert.equal(made, pieces);
  });
});
