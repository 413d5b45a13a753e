// What a token that is not an admin may do with secrets and networks.
import assert from 'node:assert/strict';
import { beforeEach, describe, test } from 'node:test';
import { Commands } from '#dist/src/client/workbench/commands.js';
import { Torpor } from '#dist/src/client/client.js';
import { ROUTES } from '#dist/src/gateway/rest/table.js';
import { modelHost } from '../../support/model-fleet.js';
import { until } from '../../support/until.js';
import { useWorld } from '../../support/world.js';
import { apiFor } from '../gateway/rest/http.js';
import { addTemplate, giveSecrets } from './secret-templates.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });
const scopes = ['read', 'send', 'exec', 'manage'];
const TOKENS = {
  ann: { scopes, vms: 'a-*' },
  everyVm: { scopes },
  someAdmin: { scopes: 'admin', vms: 'a-*' },
  trusted: { scopes, vms: 'a-*', secrets: 'k*' },
};
const RACE = { run: ['true'], score: 'true' };

async function assertKept(caller, requests) {
  for (const [line, body] of requests)
    assert.match(
      (await caller.refused(403, line, body)).message,
      /was not given the secret \w+, which/,
      line,
    );
}

/** Every request that runs code in a VM, changes what it runs, or copies it. */
function waysInto(vm) {
  const bodies = {
    ...Object.fromEntries(['exec', 'startProcess', 'attempt'].map((id) => [id, { command: 'env' }])),
    ...{ signalProcess: { signal: 'SIGTERM' }, renameFile: { from: 'a', to: 'b' }, race: RACE },
    ...{ diffVm: { folder: '/' }, mergeVm: { folder: '/' }, createUrl: { port: 8000 } },
  };
  const workbench = ROUTES.filter((route) => route.scopes.includes('exec')).map(
    ({ id, method, path, query }) => [
      `${method} ${path.replace('{vm}', vm).replace('{process}', 'p').replace('{link}', '0'.repeat(24))}${'path' in query.shape ? '?path=/x' : ''}`,
      bodies[id],
    ],
  );
  const changes = [{ command: ['env'] }, { env: { A: 'b' } }, { cwd: '/' }, { template: 'default' }];
  return [
    ...workbench,
    ...[...changes, { secrets: [] }, { network: 'none' }].map((body) => [`PATCH /v1/vms/${vm}`, body]),
    [`POST /v1/vms/${vm}/forks`],
    [`POST /v1/vms/${vm}/forks`, { filesOnly: true, secrets: [] }],
    [`POST /v1/vms/${vm}/snapshots`],
  ];
}

describe('secrets', () => {
  beforeEach(() => giveSecrets(world));

  test("a token cannot start a VM that would have a template's secret, unless it was given that secret", async (t) => {
    const api = await apiFor(t, world, TOKENS);
    await addTemplate(world, 'bot', { secrets: ['key'] });
    await addTemplate(world, 'both', { secrets: ['key', 'other'] });
    await world.client.create('a-plain');
    for (const token of ['ann', 'everyVm', 'someAdmin'])
      await assertKept(api.as(token), [
        ['POST /v1/vms', { vm: 'a-1', template: 'bot' }],
        ['POST /v1/vms', { vm: 'a-1', template: 'bot@1', command: ['env'] }],
        ['POST /v1/vms', { vm: 'a-1', secrets: ['key'] }],
        ['POST /v1/vms/a-1/messages?template=bot', 'hello'],
        ['POST /v1/vms/a-1/inbox?template=bot', 'hello'],
        ['PATCH /v1/vms/a-plain', { template: 'bot' }],
        ['PATCH /v1/vms/a-plain', { secrets: ['key'] }],
        ['POST /v1/vms/a-plain/forks', { secrets: ['key'] }],
        ['POST /v1/vms/a-plain/race', { ...RACE, options: { secrets: ['key'] } }],
      ]);
    assert.equal((await world.client.list()).length, 1);

    const create = async (caller, body) => (await caller.json('POST /v1/vms', body)).heldSecrets;
    assert.deepEqual(await create(api.as('ann'), { vm: 'a-1', template: 'bot', secrets: [] }), []);
    assert.deepEqual(await create(api.as('trusted'), { vm: 'a-2', template: 'bot' }), ['key']);
    assert.deepEqual(await create(api.admin, { vm: 'a-3', template: 'both' }), ['key', 'other']);
    assert.equal((await api.as('trusted').json('POST /v1/vms/a-2/forks')).children[0].ok, true);
    await assertKept(api.as('trusted'), [['POST /v1/vms/a-3/exec', { command: 'env' }]]);
  });

  test("a slow sender's snapshot is checked as it is once the message has come", async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    await world.client.create('a-plain');
    await world.client.snapshot('a-plain', { name: 'base' });
    const listed = t.mock.method(Torpor.prototype, 'listSnapshots');
    const { socket, status } = ann.begin('POST /v1/vms/a-new/inbox?snapshot=base', 'Content-Length: 2');
    t.after(() => socket.destroy());
    await until('the snapshot has been checked once', () => listed.mock.callCount() > 0);
    // The gateway cuts off a sender that pauses for long, so the snapshot is replaced in the list alone.
    const [base] = await listed.mock.calls[0].result;
    listed.mock.mockImplementation(() => Promise.resolve([{ ...base, heldSecrets: ['key'] }]));
    socket.write('hi');
    assert.equal(await status, 403);
  });

  test('a token cannot get into a VM that has, had or is about to have a secret, but can message it', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    await addTemplate(world, 'agent', { secrets: ['key'] });
    for (const vm of ['a-has', 'a-had']) await world.client.create(vm, { template: 'agent' });
    await world.client.update('a-had', { secrets: [] });
    await world.client.create('a-next');
    await world.client.update('a-next', { template: 'agent' });
    for (const vm of ['a-has', 'a-had', 'a-next']) await assertKept(ann, waysInto(vm));

    await assertKept(ann, [['POST /v1/vms/a-had/restore', { boot: true }]]);

    for (const query of ['', '?template=agent'])
      await ann.json(`POST /v1/vms/a-has/messages${query}`, 'hello');
    await ann.json('POST /v1/vms/a-has/signals', { key: 'go' });
    await ann.json('PATCH /v1/vms/a-has', { keepalive: '1h' });
    await ann.json('POST /v1/vms/a-has/evict');
    await ann.json('POST /v1/vms/a-has/restore');

    await world.client.deleteTemplate('agent');
    await ann.refused(403, 'POST /v1/vms/a-next/exec', { command: 'env' });
  });

  test('a token cannot move a secret, or its own processes, between VMs by a snapshot or a fork', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    await world.client.create('a-plain');
    await world.client.create('a-keyed', { secrets: ['key'] });
    await world.client.snapshot('a-keyed', { name: 'keyed' });
    await ann.json('POST /v1/vms/a-plain/snapshots', { name: 'plain' });
    await world.client.vm('a-plain').fork({ names: ['a-keyed-fork'], secrets: ['key'] });
    await world.client.create('a-later');
    await ann.json('POST /v1/vms/a-later/forks', { names: ['a-plain-fork'] });
    await world.client.update('a-later', { secrets: ['key'] });
    await assertKept(ann, [
      ['POST /v1/vms', { vm: 'a-1', snapshot: 'keyed' }],
      ['POST /v1/vms', { vm: 'a-1', snapshot: 'keyed', filesOnly: true, secrets: [] }],
      ['POST /v1/vms/a-1/inbox?snapshot=keyed', 'hello'],
      ['POST /v1/vms/a-plain/restore', { snapshot: 'keyed' }],
      ['POST /v1/vms/a-keyed/restore', { snapshot: 'plain' }],
      ...['a-keyed-fork', 'a-plain-fork'].flatMap((vm) => [
        [`POST /v1/vms/${vm}/promote`],
        [`POST /v1/vms/${vm}/diff`, { folder: '/' }],
        [`POST /v1/vms/${vm}/merge`, { folder: '/' }],
      ]),
    ]);

    await assert.rejects(world.client.send('a-lost', 'hello', { template: 'late' }), { code: 'not_found' });
    await addTemplate(world, 'late', { secrets: ['key'] });
    const [{ letter }] = await world.client.listLetters('a-lost');
    await assertKept(ann, [[`POST /v1/vms/a-lost/letters/${letter}/resend`]]);
  });

  test('a token cannot bring back a secret by going back to a state that was replaced', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    await world.client.create('a-back');
    await world.client.snapshot('a-back', { name: 'clean' });
    await world.client.update('a-back', { secrets: ['key'] });
    await world.client.update('a-back', { secrets: [] });
    const { replaced, heldSecrets } = await world.client.restore('a-back', { snapshot: 'clean' });
    assert.deepEqual(heldSecrets, []);
    await assertKept(ann, [
      ['POST /v1/vms/a-back/restore', { snapshot: replaced }],
      ['POST /v1/vms/a-back/restore', { at: new Date().toISOString() }],
    ]);
  });

  test("a race's winner is not promoted into a VM that was given a secret meanwhile", async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    await world.client.create('a-raced');
    t.mock.method(Commands.prototype, 'run', () => world.client.update('a-raced', { secrets: ['key'] }));
    await assertKept(ann, [['POST /v1/vms/a-raced/race', { ...RACE, force: true }]]);
    assert.deepEqual((await world.client.get('a-raced')).kept, []);
  });

  test('a version of a template that is built after the check is not the one that is used', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    const list = world.client.listTemplates.bind(world.client);
    await world.client.create('a-updated');
    for (const [vm, line, body] of [
      ['a-created', 'POST /v1/vms', { vm: 'a-created', template: 'moving' }],
      ['a-messaged', 'POST /v1/vms/a-messaged/messages?template=moving', 'hello'],
      ['a-updated', 'PATCH /v1/vms/a-updated', { template: 'moving' }],
    ]) {
      const { version } = await addTemplate(world, 'moving');
      const { mock } = t.mock.method(Torpor.prototype, 'listTemplates', () =>
        list().finally(() => addTemplate(world, 'moving', { secrets: ['key'] })),
      );
      await ann.json(line, body);
      mock.restore();
      const { template, nextTemplate, heldSecrets } = await world.client.get(vm);
      assert.deepEqual([(nextTemplate ?? template).version, heldSecrets], [version, []], line);
    }
    await ann.json('POST /v1/vms', { vm: 'a-created', template: 'moving' });
  });

  test('a command for a VM that does not exist never reaches the bus', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    const execs = t.mock.method(Torpor.prototype, 'exec');
    await world.client.create('a-deleted');
    await world.client.delete('a-deleted');
    for (const vm of ['a-none', 'a-deleted'])
      await ann.refused(404, `POST /v1/vms/${vm}/exec`, { command: 'env' });
    assert.equal(execs.mock.callCount(), 0);
  });
});

describe('networks', () => {
  test('only an admin opens private addresses, or widens the policy that someone else set', async (t) => {
    const api = await apiFor(t, world, TOKENS);
    const [ann, other] = [api.as('ann'), api.as('everyVm')];
    const network = ['10.0.0.0/8'];
    await world.client.create('a-closed', { network: 'none' });
    for (const [line, body] of [
      ['POST /v1/vms', { vm: 'a-1', network }],
      ['PATCH /v1/vms/a-closed', { network }],
      ['PATCH /v1/vms/a-closed', { network: 'public' }],
      ['POST /v1/vms/a-closed/race', { ...RACE, options: { network } }],
    ])
      assert.match((await ann.refused(403, line, body)).message, /^The token ann may not open/, line);
    const { children } = await ann.json('POST /v1/vms/a-closed/forks', { network });
    assert.equal(children[0].error.code, 'forbidden');

    await api.admin.json('PATCH /v1/vms/a-closed', { network: ['public', ...network] });
    await ann.json('PATCH /v1/vms/a-closed', { network: 'none' });
    await other.refused(403, 'PATCH /v1/vms/a-closed', { network: 'public' });
    assert.equal((await ann.json('PATCH /v1/vms/a-closed', { network: 'public' })).network, 'public');
  });

  test('the host is told which token asks for a rollback or a promotion', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    await world.client.create('a-main');
    const callers = [];
    for (const subject of ['vm.restore', 'vm.promote']) {
      const heard = world.bus.nc.subscribe(subject, {
        callback: (_error, message) => void callers.push(message.json().caller),
      });
      t.after(() => heard.unsubscribe());
    }
    await world.bus.nc.flush();
    await ann.json('POST /v1/vms/a-main/forks', { names: ['a-fork'] });
    const { replaced } = await ann.json('POST /v1/vms/a-fork/promote');
    await ann.json('POST /v1/vms/a-main/restore', { snapshot: replaced });
    await world.bus.nc.flush();
    assert.deepEqual(callers, ['ann', 'ann']);
  });

  test('no request can say who its caller is', async (t) => {
    const ann = (await apiFor(t, world, TOKENS)).as('ann');
    for (const [line, body] of [
      ['POST /v1/vms', { vm: 'a-1', caller: 'bob' }],
      ['PATCH /v1/vms/a-1', { caller: 'bob' }],
      ...['forks', 'restore', 'promote'].map((verb) => [`POST /v1/vms/a-1/${verb}`, { caller: 'bob' }]),
      ['POST /v1/vms/a-1/race', { ...RACE, options: { caller: 'bob' } }],
    ])
      assert.match((await ann.refused(400, line, body)).message, /unknown field "caller"/);
  });
});

test('a token does not learn the name of a parent that it cannot reach', async (t) => {
  const ann = (await apiFor(t, world, TOKENS)).as('ann');
  await world.client.create('hidden');
  await world.client.vm('hidden').fork({ names: ['a-child'] });
  await world.client.vm('a-child').fork({ names: ['a-grandchild'] });
  const seen = [
    await ann.json('POST /v1/vms/a-child/judge', { verdict: 'won' }),
    await ann.json('GET /v1/vms/a-child'),
    await ann.json('GET /v1/vms'),
    await ann.json('GET /v1/vms/a-child/forks?scope=family'),
    await ann.json('GET /v1/vms/a-child/tree'),
    await ann.events('GET /v1/events?vm=a-child'),
    await ann.refused(403, 'POST /v1/vms/a-child/promote'),
  ];
  assert.doesNotMatch(JSON.stringify(seen), /hidden/);
  assert.equal((await ann.json('GET /v1/vms/a-grandchild')).parent.vm, 'a-child');
});
