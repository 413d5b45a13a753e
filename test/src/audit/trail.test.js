import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { copyFile, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { after, before, beforeEach, test } from 'node:test';
import { query } from '#dist/src/audit/query.js';
import { torporIn } from '../../support/cli.js';
import { range } from '../../support/until.js';
import { eventOf, Rig } from './rig.js';

/** Written by release 0.1.0. It has the first two events of alice. */
const RELEASED_COPY = new URL('../../fixtures/format-1/audit.sqlite', import.meta.url);

const rig = new Rig();
let [home, file, homes] = ['', '', 0];
before(() => rig.start());
beforeEach(() => {
  home = join(rig.folder, `home-${++homes}`);
  file = join(home, 'audit.sqlite');
  return rig.resetStream();
});
after(() => rig.stop());

const torpor = (line, url = rig.url) => torporIn(home, line.split(' '), { env: { NATS_URL: url } });
const by = (authtype, authid, event, more = {}) => ({ ...event, authtype, authid, ...more });
const ci = (...args) => by('api_key', 'ci', eventOf(...args));
const rows = (sql) => [...query(file, sql, [])].map(({ cells }) => cells);

/** The ids that a command prints, and its notes. */
async function answer(line, url = undefined) {
  const { stdout, stderr, exitCode } = await torpor(`${line} --json`, url);
  assert.equal(exitCode, 0, stdout + stderr);
  const ids = stdout.split('\n').flatMap((each) => (each ? JSON.parse(each).id.replace('uid-', '') : []));
  return [ids.join(' '), stderr];
}

test('a VM and a token are each one command, with no copy, with an old one and with a current one', async () => {
  const first = [ci('alice', 1), by('webhook', 'ci', eventOf('alice', 2)), ci('bob', 1)];
  const ofHost = { ...eventOf('alice', 9, 'host.lost'), sequence: undefined };
  await rig.publish(...first, first[0], ofHost);
  assert.deepEqual(await answer('audit vm alice'), ['alice-1 alice-2', '']);
  assert.equal(existsSync(file), false);

  await torpor('audit sync');
  await rig.publish(first[0], ci('alice', 3));
  const expected = {
    'audit vm alice': 'alice-1 alice-2 alice-3',
    'audit token ci': 'alice-1 bob-1 alice-3',
    'audit token ci --vm bob': 'bob-1',
    'audit vm alice --sender token:ci': 'alice-1 alice-3',
    'audit sender webhook': 'alice-2',
  };
  for (const [line, ids] of Object.entries(expected)) assert.deepEqual(await answer(line), [ids, ''], line);
  assert.deepEqual(await answer('audit token ci --offline'), ['alice-1 bob-1', '']);
  assert.deepEqual(await answer('audit export --sender token:ci'), ['alice-1 bob-1', '']);
  assert.deepEqual(await answer('audit token other'), ['', 'No event matches.']);
});

test('the copy supplies what the bus has dropped, and a hole or another bus is reported', async () => {
  await rig.publish(ci('alice', 1), ci('alice', 2));
  await torpor('audit sync');
  await rig.publish(ci('alice', 3), ci('alice', 4));
  await rig.bus.jsm.streams.purge('TORPOR_EVENTS', { seq: 3 });
  assert.deepEqual(await answer('audit vm alice'), ['alice-1 alice-2 alice-3 alice-4', '']);
  await rig.bus.jsm.streams.purge('TORPOR_EVENTS', { seq: 4 });
  const [ids, notes] = await answer('audit vm alice');
  assert.equal(ids, 'alice-1 alice-2 alice-4');
  assert.match(notes, /dropped its events 3 to 3/);

  await rig.resetStream();
  for (const [sequence, all] of [
    [1, 'bob-1'],
    [2, 'bob-1 bob-2'],
  ]) {
    await rig.publish(ci('bob', sequence));
    const [ids, notes] = await answer('audit token ci');
    assert.equal(ids, `alice-1 alice-2 ${all}`);
    assert.match(notes, /a copy of another bus/);
  }
});

test("a claim is never counted as a token's, and the answer says that it was left out", async () => {
  const claim = (sequence) =>
    by('unknown', 'nats', eventOf('alice', sequence), { authclaimed: 'api_key ci' });
  await rig.publish(claim(1));
  await torpor('audit sync');
  await rig.publish(claim(2));
  const [ids, notes] = await answer('audit token ci');
  assert.equal(ids, '');
  assert.match(notes, /2 events with this sender as an unproven claim/);
  assert.deepEqual(await answer('audit sender unknown'), ['alice-1 alice-2', '']);
});

test("the release's copy is read without a change, and a sync migrates it", async () => {
  await torpor('audit sync');
  await copyFile(RELEASED_COPY, file);
  const old = rows('SELECT event FROM events').map(([text]) => JSON.parse(text));
  await rig.publish(...old, ci('alice', 3));
  const { stdout } = await torpor('audit vm alice');
  assert.deepEqual(
    stdout.split('\n').map((line) => line.split('\t')[4]),
    ['(not recorded)', '(not recorded)', 'token:ci'],
  );
  assert.deepEqual(await answer('audit token ci'), [
    'alice-3',
    'Left out: 2 events from before senders were recorded.',
  ]);
  assert.deepEqual(rows('SELECT authtype FROM events'), [[null], [null]]);
  for (const line of ['audit verify', 'audit export']) assert.equal((await torpor(line)).exitCode, 0);
  assert.deepEqual(await readFile(file), await readFile(RELEASED_COPY));

  assert.match((await torpor('audit sync')).stdout, /Copied 1 new event/);
  assert.deepEqual(rows('SELECT * FROM pragma_user_version'), [[2]]);
  assert.deepEqual(rows('SELECT sequence, authtype, authid, authclaimed FROM events WHERE sequence > 1'), [
    [2, null, null, null],
    [3, 'api_key', 'ci', null],
  ]);
  assert.equal(rows('SELECT * FROM generations').length, 1);
  const plan = rows("EXPLAIN QUERY PLAN SELECT * FROM events WHERE authtype = 'api_key' AND authid = 'ci'");
  assert.match(plan.join(), /events_by_sender/);
  assert.equal((await torpor('audit verify')).exitCode, 0);
});

test('a mistake, a missing copy and a bus that is away each name a remedy', async () => {
  assert.match((await torpor('audit sender tokn:ci')).stderr, /use TYPE:NAME or TYPE/);
  assert.match((await torpor('audit token a.b')).stderr, /token's name/);
  assert.match((await torpor('audit vm alice --offline')).stderr, /Run "torpor audit sync" first/);
  assert.match((await torpor(`audit vm alice --db ${home}/typo`)).stderr, /There is no copy/);
  await rig.publish(ci('alice', 1));
  await torpor('audit sync');
  const stopped = new Rig();
  await stopped.start();
  await stopped.stop();
  assert.match((await torpor('audit vm alice', stopped.url)).stderr, /add --offline/);
  assert.deepEqual(await answer('audit vm alice --offline', stopped.url), ['alice-1', '']);
});

test('the SDK and "torpor events" filter by sender, and "last" counts only the matches', async () => {
  await rig.publish(...range(60).map((n) => (n % 20 === 1 ? ci('alice', n) : eventOf('alice', n))));
  const read = async (options) => {
    const sequences = [];
    for await (const { sequence } of rig.client.events(options)) sequences.push(Number(sequence));
    return sequences;
  };
  for (const sender of ['token:ci', 'api_key:ci', 'token'])
    assert.deepEqual(await read({ sender }), [1, 21, 41]);
  assert.deepEqual(await read({ sender: 'token:ci', last: 2 }), [21, 41]);
  assert.deepEqual(await read({ sender: 'user:ci', last: 2 }), []);
  for (const sender of ['ci', 'token:', 'token:*', '', 7])
    await assert.rejects(read({ sender }), { code: 'invalid_request' });
  assert.deepEqual(await answer('events --sender token:ci'), ['alice-1 alice-21 alice-41', '']);
});

test('a long answer ends quietly when its reader goes away', async () => {
  await rig.publish(...range(3000).map((n) => ci('alice', n)));
  for (const source of ['the bus', 'the copy']) {
    const printing = torpor('audit token ci --json');
    printing.stdout.once('data', () => printing.stdout.destroy());
    const { stderr, exitCode } = await printing;
    assert.deepEqual([stderr, exitCode], ['', 0], source);
    await torpor('audit sync');
  }
});
