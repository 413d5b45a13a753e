// What people type, through the SDK, the bus, REST, MCP and the command line.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { modelHost } from '../../../support/model-fleet.js';
import { torporIn } from '../../../support/cli.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { apiFor } from './http.js';
import { mcpFor } from '../mcp/mcp-client.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });

test('every method of the SDK refuses an option that it does not know, and does nothing', async () => {
  const { client } = world;
  await client.create('main');
  await client.vm('main').fork({ names: ['a'] });
  await until(
    'its snapshot is reported',
    async () => (await world.events('main', 'snapshot.taken')).length > 0,
  );
  const before = (await world.events()).length;
  const vm = client.vm('a');
  const step = () => assert.fail('it ran');
  // Each method with the arguments that come before its options, or null if it has no options.
  const methods = new Map([
    [
      client,
      {
        vm: null,
        unsubscribe: null,
        readLetter: null,
        close: null,
        isConnected: null,
        call: ['vm.evict', { vm: 'a' }],
        create: ['b'],
        update: ['a'],
        get: ['a'],
        delete: ['a'],
        evict: ['a'],
        restore: ['a'],
        snapshot: ['a'],
        send: ['a', 'hi'],
        post: ['a', 'hi'],
        reply: ['a', 'id'],
        cancel: ['a'],
        judge: ['a'],
        signal: ['a', 'key', 1],
        postSignal: ['a', 'key', 1],
        settleEffect: ['a', 'key'],
        exec: ['a', 'true'],
        execLive: ['a', 'true'],
        deleteSnapshot: ['s'],
        buildTemplate: ['.'],
        deleteTemplate: ['t'],
        resendLetter: ['a', '1-1'],
        deleteLetter: ['a', '1-1'],
        drainHost: ['h'],
        resumeHost: ['h'],
        list: [],
        listPage: [],
        listHosts: [],
        listSnapshots: [],
        listTemplates: [],
        listForks: ['a'],
        listEffects: ['a'],
        listTimers: ['a'],
        listLetters: ['a'],
        logs: ['a'],
        events: [],
        storedEvents: [],
        subscribe: ['name', step],
      },
    ],
    [client.outboundLetters, { list: ['a'], read: null, resend: null, delete: null }],
    [
      vm,
      {
        send: ['hi'],
        forward: [80],
        url: [80],
        urls: [],
        revokeUrl: ['0'.repeat(24)],
        fork: [],
        promote: [],
        tree: [],
        attempt: [step],
        race: [],
        diff: ['/'],
        merge: ['/'],
      },
    ],
    [
      vm.commands,
      {
        run: ['true'],
        start: ['true'],
        list: [],
        connect: ['p'],
        signal: ['p', 'SIGHUP'],
        stop: ['p'],
        kill: ['p'],
      },
    ],
    [
      vm.files,
      {
        read: ['f'],
        write: ['f', ''],
        list: ['f'],
        getInfo: ['f'],
        exists: ['f'],
        makeDir: ['f'],
        remove: ['f'],
        rename: ['f', 'g'],
        watch: ['f', () => {}],
        watchDir: ['f', () => {}],
        upload: ['f', 'g'],
        download: ['f', 'g'],
      },
    ],
  ]);
  for (const [owner, table] of methods) {
    const names = Object.getOwnPropertyNames(Object.getPrototypeOf(owner));
    assert.deepEqual(
      ['constructor', ...Object.keys(table)].sort(),
      names.sort(),
      'the table has every method',
    );
    for (const [name, args] of Object.entries(table).filter(([, args]) => args)) {
      const call = async () => {
        const result = await owner[name](...args, { label: 'x' });
        await (result?.next?.() ?? result?.wait?.());
      };
      await assert.rejects(call, { code: 'invalid_request', message: /"label"/ }, name);
    }
  }
  for (const call of [
    () => client.list('a'),
    () => client.create('b', 'bot'),
    () => client.evict('main', { vm: 'a' }),
    () => client.listLetters({ vm: 'a' }),
    () => client.outboundLetters.list({ vm: 'a' }),
  ])
    await assert.rejects(call, { code: 'invalid_request' }, String(call));
  assert.equal((await world.events()).length, before);
});

test('each door takes options as written, refuses unknown filters, and says that nothing waited for a signal', async (t) => {
  const { client, url } = world;
  const [{ admin }, mcp] = await Promise.all([apiFor(t, world), mcpFor(t, { NATS_URL: url }, '--vms', '*')]);
  const options = { command: 'cd /a && b', env: { PORT: 8080, DEBUG: true }, memoryMib: '128' };
  await client.create('sdk', options);
  await admin.json('POST /v1/vms', { vm: 'rest', ...options });
  await mcp.use('create_vm', { vm: 'mcp', ...options });
  await world.post('vm.create', { vm: 'bus', ...options }, 'create');
  await world.outcome('result.bus.create');
  for (const vm of ['sdk', 'rest', 'mcp', 'bus']) {
    const { command, envNames, memoryMib } = await client.get(vm);
    assert.deepEqual(
      [command, envNames, memoryMib],
      [['torpor-sh', '-c', 'cd /a && b'], ['PORT', 'DEBUG'], 128],
    );
  }

  assert.match((await admin.refused(400, 'GET /v1/vms?label=x')).message, /unknown field "label"/);
  await mcp.refused('list_vms', { label: 'x' }, /label/);

  await world.post('vm.signal', { vm: 'bus', key: 'typo' }, 'signal');
  for (const { wasWaiting } of [
    await world.outcome('result.bus.signal'),
    await client.signal('sdk', 'typo'),
    await admin.json('POST /v1/vms/rest/signals', { key: 'typo' }),
    await mcp.use('signal', { vm: 'mcp', key: 'typo', data: { by: 1 } }),
  ])
    assert.equal(wasWaiting, false);
  const { stdout } = await torporIn(world.folder, ['vm', 'signal', '--url', url, 'sdk', 'typo']);
  assert.match(stdout, /^Nothing in sdk was waiting for "typo"\. The signal is stored/);
});

test('a sender that stops waiting for a running VM is not sent to look for a host', async () => {
  await world.client.create('stuck');
  await assert.rejects(world.client.send('stuck', 'hang', { wait: '200ms' }), {
    code: 'timeout',
    message: /The VM is running, and its agent has not answered\. .*torpor vm logs stuck/,
  });
});
