import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startFleet } from '../../../support/model-fleet.js';
import { folderFor } from '../../../support/folders.js';
import { until } from '../../../support/until.js';
import { mcpFor } from './mcp-client.js';
import { addTemplate, giveSecrets } from '../../access/secret-templates.js';

test('an MCP client creates, rolls back, forks, promotes and deletes its own VMs, and no others', async (t) => {
  const world = await startFleet(t, { lease: '30s' });
  const { use, refused } = await mcpFor(t, { NATS_URL: world.url }, '--vms', 'my-*');
  const ask = async (vm, id) => JSON.parse((await use('send', { vm, message: 'hello', id })).reply);
  await world.client.create('other');
  await world.client.snapshot('other', { name: 'theirs' });

  const vm = 'my-vm';
  await use('create_vm', { vm });
  await ask(vm, 'one');
  await use('snapshot', { vm, name: 'before' });
  await ask(vm, 'two');
  await use('rollback', { vm, snapshot: 'before' });
  assert.deepEqual(
    (await use('list_snapshots')).snapshots.map(({ name }) => name),
    ['before'],
  );
  await use('delete_snapshot', { snapshot: 'before' });
  const { forks } = await use('fork', { vm, count: 2 });
  await ask(forks[1].name, 'three');
  await ask(vm, 'meanwhile');
  await refused('promote', { vm: forks[1].name }, /^conflict: /);
  const { replaced } = await use('promote', { vm: forks[1].name, force: true });
  assert.deepEqual(await ask(vm, 'four'), ['one', 'three', 'four']);
  assert.ok((await use('rollback', { vm, snapshot: replaced })).replaced);
  assert.deepEqual(await ask(vm, 'five'), ['one', 'meanwhile', 'five']);

  await refused('delete_vm', { vm: 'other' }, /^forbidden: /);
  const denial = await until(
    'it has an event',
    async () => (await world.events('other', 'access.denied'))[0],
  );
  assert.deepEqual(
    [denial.authtype, denial.authclaimed, denial.data.operation],
    ['unknown', 'mcp', 'delete_vm'],
  );
  await refused('fork', { vm, names: ['yours'] }, /^forbidden: /);
  for (const [name, input] of [
    ['rollback', { vm }],
    ['create_vm', { vm: 'my-2' }],
    ['delete_snapshot', {}],
  ])
    await refused(name, { ...input, snapshot: 'theirs' }, /^not_found: /);
  await use('delete_vm', { vm });
  assert.deepEqual((await use('list_vms')).vms, []);
});

test('with no flags it reaches only the VMs that it made, also after a restart', async (t) => {
  const world = await startFleet(t, { lease: '30s' });
  const env = { NATS_URL: world.url, TORPOR_HOME: await folderFor(t) };
  const first = await mcpFor(t, env);
  await world.client.create('theirs');
  await world.client.snapshot('theirs', { name: 'their-snapshot' });
  for (const vm of ['mine', 'reused']) await first.use('create_vm', { vm });
  await first.use('snapshot', { vm: 'reused', name: 'my-snapshot' });
  await first.use('fork', { vm: 'mine', names: ['my-fork'] });
  await first.use('delete_vm', { vm: 'reused' });
  await first.client.close();
  await world.client.create('reused');
  await world.client.vm('mine').fork({ names: ['their-fork'] });

  const { client, use, refused } = await mcpFor(t, env);
  const inputs = {
    ...{ exec: { command: 'env' }, send: { message: 'hello' }, rollback: { snapshot: 'my-snapshot' } },
    ...{ read_file: { path: 'a' }, write_file: { path: 'a', content: '' }, list_files: { path: '/' } },
    ...{ signal: { key: 'go' }, create_url: { port: 8000 }, revoke_url: { link: '0'.repeat(24) } },
  };
  const { tools } = await client.listTools();
  for (const vm of ['theirs', 'reused', 'their-fork']) {
    for (const { name } of tools.filter(({ inputSchema }) => inputSchema.required?.includes('vm')))
      await refused(
        name,
        { vm, ...inputs[name] },
        name === 'create_vm' ? /^conflict: / : /^forbidden: .*--vms/,
      );
  }
  await refused('create_vm', { vm: 'copy', snapshot: 'their-snapshot' }, /^not_found: /);
  await refused('delete_snapshot', { snapshot: 'their-snapshot' }, /^not_found: /);
  const namesIn = async (session) => (await session.use('list_vms')).vms.map(({ name }) => name);
  assert.deepEqual(await namesIn({ use }), ['mine', 'my-fork']);
  await use('create_vm', { vm: 'mine' });
  await use('create_vm', { vm: 'copy', snapshot: 'my-snapshot' });
  await use('promote', { vm: 'my-fork' });

  const another = await mcpFor(t, { ...env, TORPOR_HOME: await folderFor(t) });
  await another.refused('create_vm', { vm: 'mine' }, /^conflict: /);
  assert.deepEqual(await namesIn(another), []);
  assert.deepEqual(await namesIn(await mcpFor(t, env, '--vms', '*')), [
    'copy',
    'mine',
    'reused',
    'their-fork',
    'theirs',
  ]);
});

test('it reaches no secret but those of --secret', async (t) => {
  const world = await startFleet(t, { lease: '30s' });
  const env = { NATS_URL: world.url, TORPOR_HOME: await folderFor(t) };
  const [plain, wide, trusted] = await Promise.all(
    [[], ['--vms', '*'], ['--secret', 'key']].map((flags) => mcpFor(t, env, ...flags)),
  );
  const kept = /^forbidden: This server was not given the secret key.*--secret/;
  await giveSecrets(world);
  await addTemplate(world, 'bot', { secrets: ['key'] });
  await plain.refused('create_vm', { vm: 'bot', template: 'bot' }, kept);
  await trusted.use('create_vm', { vm: 'bot', template: 'bot' });
  await trusted.use('snapshot', { vm: 'bot', name: 'keyed' });
  await plain.use('create_vm', { vm: 'box' });
  for (const { use, refused } of [plain, wide]) {
    await refused('exec', { vm: 'bot', command: 'env' }, kept);
    await refused('read_file', { vm: 'bot', path: '/x' }, kept);
    await refused('fork', { vm: 'bot' }, kept);
    await refused('create_vm', { vm: 'copy', snapshot: 'keyed' }, kept);
    await refused('rollback', { vm: 'box', snapshot: 'keyed' }, kept);
    await use('send', { vm: 'bot', message: 'hello' });
  }
});

test('with no bus it still starts, and a tool says what to do', async (t) => {
  const { refused } = await mcpFor(t, { TORPOR_HOME: await folderFor(t) });
  await refused('list_vms', {}, /^bus_unavailable: .*torpor up/);
});
