import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, beforeEach, test } from 'node:test';
import Database from 'better-sqlite3';
import { AuditCopy } from '#dist/src/audit/copy.js';
import { query } from '#dist/src/audit/query.js';
import { sync } from '#dist/src/audit/sync.js';
import { verify } from '#dist/src/audit/verify.js';
import { torporIn } from '../../support/cli.js';
import { range, until } from '../../support/until.js';
import { eventOf, generation, Rig } from './rig.js';

const rig = new Rig();
let [file, copies] = ['', 0];
before(() => rig.start());
beforeEach(() => {
  file = join(rig.folder, `copy-${++copies}.sqlite`);
  return rig.resetStream();
});
after(() => rig.stop());

const audit = (...args) =>
  torporIn(rig.folder, ['audit', ...args, '--db', file], { env: { NATS_URL: rig.url } });
const rows = (sql, ...values) => [...query(file, sql, values)].map(({ cells }) => cells);
const count = () => rows('SELECT count(*) FROM events')[0][0];
const signals = (vm, numbers) => numbers.map((number) => eventOf(vm, number));
const restored = (vm, sequence, reason, of, time = undefined) =>
  eventOf(vm, sequence, 'vm.restored', { reason, generation: of }, time);

async function synced(options = {}, kinds = []) {
  const onIncident = ({ kind }) => kinds.push(kind);
  const { added } = await sync(rig.client, file, {
    signal: new AbortController().signal,
    onIncident,
    ...options,
  });
  return [added, ...kinds];
}

test('a repeat is kept once, and one with other content is reported', async () => {
  const [first, second] = signals('alice', [1, 2]);
  await rig.publish(first, second, Object.fromEntries(Object.entries(first).reverse()));
  await rig.bus.js.publish('event.not.ours.alice', 'something else');
  assert.deepEqual(await synced(), [2]);
  const altered = { ...second, data: { key: 'altered' } };
  await rig.publish(altered, altered);
  assert.deepEqual(await synced(), [0, 'conflict']);
  assert.deepEqual(await synced(), [0]);
  assert.deepEqual(rows("SELECT data ->> 'key' FROM events"), [[null], [null]]);
  assert.deepEqual(rows("SELECT name, event ->> '$.data.key' FROM incidents"), [['alice', 'altered']]);
  assert.deepEqual(
    [...verify(file)].map(({ kind }) => kind),
    ['conflict'],
  );
});

test('a sync that is killed leaves its position with its events, and the next goes on', async (t) => {
  await synced();
  await rig.publish(...signals('alice', range(5000)));
  const following = audit('sync', '--follow');
  t.after(() => following.kill('SIGKILL'));
  await until('some are copied', count);
  following.kill('SIGKILL');
  await following;
  const copied = count();
  assert.deepEqual(rows('SELECT seq FROM position'), [[copied]]);
  await rig.publish(eventOf('alice', 5001));
  assert.deepEqual(await synced(), [5001 - copied]);
  assert.deepEqual([...verify(file)], []);
});

test('a stream that was reset is noticed, whether it is shorter or longer, or is followed', async () => {
  await rig.publish(...signals('alice', range(3)));
  await synced();
  for (const [vm, length] of [
    ['shorter', 2],
    ['longer', 4],
  ]) {
    await rig.resetStream();
    await rig.publish(...signals(vm, range(length)));
    assert.deepEqual(await synced(), [length, 'reset']);
  }
  const stopping = new AbortController();
  const following = synced({ follow: true, signal: stopping.signal });
  try {
    await rig.publish(eventOf('longer', 5));
    await until('it follows', () => count() === 10);
    await rig.resetStream();
    await rig.publish(...signals('followed', range(6)));
    await until('the new stream is copied', () => count() === 16);
  } finally {
    stopping.abort();
  }
  assert.deepEqual(await following, [7, 'reset']);
});

test('trimming is reported only if it took events that were not copied', async () => {
  const trim = (seq) => rig.bus.jsm.streams.purge('TORPOR_EVENTS', { seq });
  await rig.publish(...signals('alice', range(3)));
  await synced();
  await rig.publish(eventOf('alice', 4));
  await trim(4);
  assert.deepEqual(await synced(), [1]);
  await rig.publish(...signals('alice', [5, 6, 7]));
  await trim(7);
  const { exitCode, stderr } = await audit('sync');
  assert.equal(exitCode, 1);
  assert.match(stderr, /^The bus dropped its messages 5 to 6 before they were copied\. Sync more often/);
  await rig.publish(...signals('alice', [8, 9]));
  await rig.bus.jsm.streams.deleteMessage('TORPOR_EVENTS', 8);
  assert.deepEqual(await synced(), [1, 'trimmed']);
  assert.deepEqual(await synced(), [0]);
});

test('verify reports each planted fault, and nothing else', async () => {
  const [shared, old, slow, ended] = range(4).map(() => generation(1));
  const evicted = (vm, sequence, of, time = undefined) =>
    eventOf(vm, sequence, 'vm.evicted', { generation: of }, time);
  await rig.publish(
    ...[restored('a-gap', 1, 'create', generation(1)), restored('a-gap', 5, 'wake', generation(3))],
    eventOf('b-headless', 2),
    ...[eventOf('c-twice', 1), { ...eventOf('c-twice', 1), id: 'another' }],
    ...[restored('d-running', 1, 'create', generation(1)), restored('d-running', 2, 'wake', generation(2))],
    ...[
      restored('e-stale', 1, 'create', old),
      restored('e-stale', 2, 'rollback', generation(2)),
      evicted('e-stale', 3, old),
    ],
    ...[
      restored('f-split', 1, 'create', ended),
      evicted('f-split', 2, ended),
      restored('f-split', 3, 'wake', generation(1)),
    ],
    ...[restored('g-late', 1, 'create', slow), evicted('g-late', 2, slow, new Date(2e12))],
    restored('g-late', 3, 'wake', generation(2), new Date(2e12 - 60_000)),
    ...[restored('h-first', 1, 'create', shared), restored('i-clone', 1, 'fork', shared)],
    ...signals('j-disordered', [2, 1, 3]),
  );
  await synced();
  const { exitCode, stdout } = await audit('verify');
  assert.equal(exitCode, 1);
  assert.deepEqual(stdout.split('\n'), [
    'gap in a-gap: Events 2 to 4 are missing.',
    'gap in b-headless: Event 1 is missing.',
    'duplicate in c-twice: Two events have the sequence 1.',
    'overlap in d-running: Generation 2 began (event 2) while generation 1 was running.',
    'overlap in e-stale: Generation 1 acted (vm.evicted, event 3) after generation 2 had begun.',
    'overlap in f-split: Generation 1 began (event 3) although generation 1 had begun already.',
    'overlap in g-late: Generation 2 began (event 3) at 2033-05-18T03:32:20.000Z, and generation 1 ran until 2033-05-18T03:33:20.000Z.',
    `reuse in i-clone: Generation 1 has the token ${shared.token}, as generation 1 of h-first had.`,
    '8 faults in 21 events of 10 VMs, up to 2033-05-18T03:33:20.000Z.',
  ]);
  assert.deepEqual(
    [...verify(file, 2e12 - 60_000)].map(({ name }) => name),
    ['g-late'],
  );
});

test('a query can only read, and text stays text', async () => {
  const reason = "'); DROP TABLE events; --\x1b[2J\x9b\n";
  const judged = eventOf('alice', 1, 'branch.judged', { reason });
  await rig.publish(judged, eventOf('alice', 2), eventOf('bob', 1, 'branch.judged'));
  await synced();
  for (const sql of [
    'DELETE FROM events RETURNING id',
    `VACUUM INTO '${file}.other'`,
    `ATTACH '${file}.other' AS other`,
    'SELECT 1; DELETE FROM events',
    'SELECT nothing FROM events',
    'SELECT ?',
    '',
  ])
    assert.throws(() => rows(sql), { code: 'invalid_request' }, sql);
  assert.deepEqual(rows('SELECT name FROM events WHERE reason = ?', reason), [['alice']]);
  assert.deepEqual(rows("SELECT 9007199254740993, x'ff', 1e999"), [['9007199254740993', 'ff', 'Infinity']]);
  const endless = audit(
    'sql',
    'WITH RECURSIVE again(x) AS (SELECT 1 UNION ALL SELECT x FROM again) SELECT x FROM again',
  );
  endless.stdout.once('data', () => endless.stdout.destroy());
  const [selected, exported] = await Promise.all([
    audit('sql', 'SELECT reason, sequence FROM events WHERE name = ? LIMIT 1', 'alice'),
    audit('export', 'alice', '--type', 'branch.*', '--since', '1h'),
  ]);
  assert.equal((await endless).exitCode, 0, 'a reader that has had enough ends the query');
  assert.match(selected.stdout, /^'\); DROP TABLE events; -- *\t1$/);
  assert.doesNotMatch(exported.stdout, /\p{Cc}/u);
  assert.deepEqual(JSON.parse(exported.stdout), judged);
});

test('a later format, another file and a second writer are refused by name', async () => {
  assert.throws(count, { code: 'not_found', message: /Run "torpor audit sync" first/ });
  const second = new AuditCopy(file);
  await rig.publish(eventOf('alice', 1));
  await synced();
  assert.throws(
    () => second.commit({ events: [], incidents: [], position: second.position }),
    /Another sync/,
  );
  second.close();
  for (const [change, message] of [
    ['user_version = 3', /has format 3; this release reads 2\. Upgrade Torpor\.$/],
    ['application_id = 0', /is another program's database/],
  ]) {
    new Database(file).exec(`PRAGMA ${change}`).close();
    const bytes = await readFile(file);
    assert.throws(count, { message });
    await assert.rejects(synced(), { message });
    assert.deepEqual(await readFile(file), bytes);
  }
  await writeFile((file += '.txt'), 'Some notes, which are long enough to be taken for a header.'.repeat(9));
  await assert.rejects(synced(), { code: 'invalid_request', message: /cannot be opened as a copy/ });
});
