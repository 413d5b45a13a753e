import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { prune } from '#dist/src/gateway/console/family.js';
import { toSpans } from '#dist/src/gateway/console/timeline.js';
import { shareAsleep } from '#dist/src/gateway/console/views.js';
import { eventOf, generation } from '../../audit/rig.js';
import { modelHost } from '../../../support/model-fleet.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';
import { range } from '../../../support/until.js';
import { World } from '../../../support/world.js';
import { seed, seedWakes } from './seed.js';

const SECRETS = { TEAM: 'token-of-one-team', SENDER: 'token-of-a-sender' };
const tokens = {
  team: { secret: { env: 'TEAM' }, scopes: 'read', vms: ['team-*', 'vm-1*9', 'Zed'] },
  sender: { secret: { env: 'SENDER' }, scopes: 'send' },
};
const SEEDED = [
  ...range(300).map((number) => `vm-${number}`),
  '0',
  'Zed',
  'a',
  'vm',
  'vm-',
  'vl',
  'vm_',
  'w'.repeat(63),
];

const world = new World();
before(async () => {
  await world.start(modelHost({ lease: '15s' }));
  await world.client.create('root');
  await world.client.vm('root').fork({ names: ['team-a', 'other'] });
  await world.client.vm('other').fork({ names: ['team-b'] });
  await world.sleep('root');
  await seed(world, 'root', SEEDED);
});
after(() => world.stop());

async function open(t) {
  const { url } = await gatewayFor(t, world, { tokens }, SECRETS);
  return async (path, token = ADMIN_TOKEN) => {
    const response = await fetch(`${url}/console/data/${path}`, {
      headers: { Authorization: `Bearer ${token}` },
    });
    return response.ok ? response.json() : response.status;
  };
}

async function allNames(get, prefix, token = undefined) {
  const names = [];
  for (let after = ''; after !== null;) {
    const query = new URLSearchParams(Object.entries({ prefix, after }).filter(([, value]) => value));
    const { vms, next } = await get(`vms?${query}`, token);
    assert.ok(vms.length <= 25);
    names.push(...vms.map(({ name }) => name));
    after = next;
  }
  return names;
}

test('every data route needs the scope read, and refuses bad input', async (t) => {
  const get = await open(t);
  for (const path of ['hosts', 'vms', 'vms/root', 'vms/root/family', 'vms/root/change?after=0'])
    assert.deepEqual([await get(path, 'wrong'), await get(path, SECRETS.SENDER)], [401, 403], path);
  for (const path of [
    'vms?prefix=*',
    'vms?size=9',
    'vms/a.b',
    'vms/root?range=1y',
    'vms/root/change?after=x',
  ])
    assert.equal(await get(path), 400, path);
  assert.equal(await get('vms/nobody'), 404);
});

test('a search gives each name with that beginning once, in order', async (t) => {
  const get = await open(t);
  const all = [...SEEDED, 'root', 'team-a', 'team-b', 'other'].sort();
  for (const prefix of ['', '0', 'a', 'Z', 'vm-', 'vm-1', 'vm-10', 'vm_', 'x', 'w'.repeat(63)])
    assert.deepEqual(
      await allNames(get, prefix),
      all.filter((name) => name.startsWith(prefix)),
      prefix,
    );
});

test('a token for some VMs learns of no other', async (t) => {
  const get = await open(t);
  const own = ['Zed', 'team-a', 'team-b', ...SEEDED.filter((name) => /^vm-1.*9$/.test(name)).sort()];
  assert.deepEqual(await allNames(get, '', SECRETS.TEAM), own);
  assert.deepEqual(await allNames(get, 'ro', SECRETS.TEAM), []);
  for (const path of ['vms/root', 'vms/nobody', 'vms/root/family', 'vms/root/change?after=0'])
    assert.equal(await get(path, SECRETS.TEAM), 403);
  const seen = await Promise.all(
    ['hosts', 'vms/team-b', 'vms/team-b/family'].map((path) => get(path, SECRETS.TEAM)),
  );
  assert.doesNotMatch(JSON.stringify(seen), /root|other|freeMib/);
  const outline = ({ nodes }) => nodes.map(({ name, depth }) => `${depth} ${name}`).sort();
  assert.deepEqual(outline(seen[2]), ['0 team-a', '0 team-b']);
  assert.deepEqual(outline(await get('vms/team-b/family')), ['0 root', '1 other', '1 team-a', '2 team-b']);
});

test('a long timeline keeps its newest changes', async (t) => {
  const get = await open(t);
  const { seq } = await get('vms/root');
  const changed = get(`vms/root/change?after=${seq}`);
  await seedWakes(world, 'root', 700);
  assert.deepEqual(await changed, { hasChanged: true });
  const { spans, isCut } = await get('vms/root?range=all');
  assert.deepEqual([isCut, spans.length, spans.at(-2).restore.counter], [true, 1000, 701]);
});

test('a large tree keeps the chosen VM and its ancestors', () => {
  const tree = (name, forks = []) => ({ name, uid: name, state: 'hibernated', forks });
  const forks = range(5000).map((number) => tree(`fork-${number}`));
  const { nodes, more } = prune(
    [tree('root', [...forks, tree('late', [tree('chosen', [tree('own')])])])],
    {},
    'chosen',
  );
  assert.deepEqual([nodes.length, more], [200, 4804]);
  assert.deepEqual(
    nodes.slice(-3).map(({ name, depth }) => `${depth} ${name}`),
    ['1 late', '2 chosen', '3 own'],
  );
});

test('the share asleep counts from the start of the range, and leaves out time that it was failed', () => {
  const restored = (reason) => ({ reason, generation: generation(2), host: 'host', timings: { totalMs: 9 } });
  const events = [
    [700, 'vm.restored', restored('wake')],
    [750, 'vm.restored', restored('rollback')],
    [800, 'vm.failed'],
    [900, 'vm.restored', restored('recover')],
    [1000, 'vm.evicted', { reason: 'idle' }],
    [1200, 'vm.deleted'],
  ].map(([ms, kind, data], index) => eventOf('alice', index + 5, kind, data, new Date(ms)));
  const spans = toSpans(events, 'deleted', 100);
  assert.deepEqual(
    spans.map(({ state, endedBy }) => `${state} ${endedBy}`),
    ['asleep wake', 'awake rollback', 'awake failed', 'failed recover', 'awake idle', 'asleep deleted'],
  );
  assert.equal(shareAsleep(spans, 5000), 0.8);
  assert.equal(shareAsleep(toSpans([], 'hibernated', 100), 200), 1);
  assert.equal(shareAsleep(toSpans([], 'running', 100), 200), 0);
});
