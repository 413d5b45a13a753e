// The MCP server as a client keeps it: started from the documented settings, and left running through slow calls and restarts.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { DEFAULT_REQUEST_TIMEOUT_MSEC } from '@modelcontextprotocol/sdk/shared/protocol.js';
import { writeBusFile } from '#dist/hosts/tools/local/stack.js';
import { durationMs } from '#dist/schemas/values/duration.js';
import { mcp } from '#dist/src/cli/commands/mcp.js';
import { Calls } from '#dist/src/gateway/mcp/calls.js';
import { startFleet } from '../../../support/model-fleet.js';
import { MAIN } from '../../../support/cli.js';
import { folderFor } from '../../../support/folders.js';
import { range, until } from '../../../support/until.js';
import { mcpFor, mcpFrom } from './mcp-client.js';

test('the documented settings work before the bus runs, and when it comes back at the same or another address', async (t) => {
  const page = await readFile(new URL('../../../../docs/api.md', import.meta.url), 'utf8');
  const settings = JSON.parse(/```json\n([^`]*"mcpServers"[^`]*)```/.exec(page)[1]).mcpServers.torpor;
  const home = await folderFor(t);
  await writeFile(join(home, 'torpor'), `#!/bin/sh\nexec "${process.execPath}" "${MAIN}" "$@"\n`, {
    mode: 0o755,
  });
  // The client passes on only a few variables, and these two of them are all that the server gets to go by.
  const { HOME, PATH } = process.env;
  Object.assign(process.env, { HOME: home, PATH: home });
  const { use, refused } = await mcpFrom(t, settings).finally(() =>
    Object.assign(process.env, { HOME, PATH }),
  );
  const announce = ({ url }) => writeBusFile(join(home, '.local/share/torpor'), url);
  const names = async () => (await use('list_vms')).vms.map(({ name }) => name);

  await refused('list_vms', {}, /^bus_unavailable: .*torpor up/);
  const first = await startFleet(t, { lease: '60s' });
  await announce(first);
  await use('create_vm', { vm: 'one' });
  await first.server.stop();
  // This call can begin before the server has seen its connection end. The next cannot.
  await refused('list_vms', {}, /^bus_unavailable: /);
  await refused('list_vms', {}, /^bus_unavailable: .*torpor up/);
  await first.startBus();
  await until('the host is back', () => first.client.list().catch(() => false));
  assert.deepEqual(await names(), ['one']);

  const second = await startFleet(t, { lease: '60s' });
  await announce(second);
  // The first bus still runs, which is how one that has just stopped looks to the server.
  await use('create_vm', { vm: 'two' });
  assert.deepEqual(await names(), ['two']);
});

test("by default a call is answered well before the SDK's client gives up", () => {
  assert.ok(durationMs(mcp.opts().wait) <= DEFAULT_REQUEST_TIMEOUT_MSEC - 10_000);
});

test('a slow call of any tool gives a handle, goes on, and is followed to its result or its failure', async (t) => {
  const world = await startFleet(t, { lease: '60s' });
  const env = { NATS_URL: world.url, TORPOR_HOME: await folderFor(t) };
  const { call, use, refused, follow } = await mcpFor(t, env, '--wait', '100ms');
  const vm = 'mine';
  await follow(await use('create_vm', { vm }));

  const lastSeq = async () => (await world.bus.jsm.streams.info('TORPOR_INBOX')).state.last_seq;
  // The first never ends, and the others queue behind it.
  const queue = async (message) => {
    const before = await lastSeq();
    const handle = await use('send', { vm, message, id: message });
    assert.equal(handle.running, true);
    await until('it is queued', async () => (await lastSeq()) > before);
    return handle;
  };
  const [stuck, next, failing] = [await queue('hang'), await queue('next'), await queue('fail')];
  assert.deepEqual(await use('wait_for_call', { call: next.call }), next);
  await assert.rejects(call('wait_for_call', { call: next.call }, { timeout: 1 }), /timed out/);
  await use('cancel_call', { call: stuck.call });
  await assert.rejects(follow(stuck), { message: /^cancelled: / });
  await world.client.cancel(vm, { message: 'hang' });

  const result = { id: 'next', reply: '["next"]', truncated: false };
  assert.deepEqual(await follow(next), result);
  for (const tool of ['wait_for_call', 'cancel_call'])
    assert.deepEqual(await use(tool, { call: next.call }), result);
  await assert.rejects(follow(failing), { message: /^agent_failed: / });
  await refused('wait_for_call', { call: 'call-0' }, /^not_found: /);

  process.kill(world.server.pid, 'SIGSTOP');
  const handles = await Promise.all([
    use('create_vm', { vm: 'late' }),
    use('snapshot', { vm, name: 'kept' }),
    use('fork', { vm, names: ['copy'] }),
  ]).finally(() => process.kill(world.server.pid, 'SIGCONT'));
  assert.ok(handles.every(({ running }) => running));
  const [created, snapshot, { forks }] = await Promise.all(handles.map(follow));
  assert.deepEqual([created.name, snapshot.name, forks], ['late', 'kept', [{ name: 'copy' }]]);
  assert.equal((await follow(await use('list_vms'))).vms.length, 3);
});

test('running calls and kept results have limits, and a cancelled request stops its work', async () => {
  const calls = new Calls(1);
  const endless = (stop) => once(stop, 'abort').then(() => stop.throwIfAborted());
  const fill = () =>
    Promise.all(range(64).map(() => calls.start('exec', new AbortController().signal, endless)));
  const [first, second] = await fill();
  await assert.rejects(calls.start('exec', new AbortController().signal, endless), { code: 'queue_full' });
  assert.deepEqual(await calls.cancel(first.call), { cancelled: true });
  for (let round = 0; round < 4; round++) await calls.stopAll().then(fill);
  await assert.rejects(calls.wait(second.call), { code: 'cancelled' });
  await calls.stopAll();
  await assert.rejects(calls.wait(second.call), { code: 'not_found' });

  const request = new AbortController();
  setImmediate(() => request.abort());
  await assert.rejects(new Calls(null).start('exec', request.signal, endless), { code: 'cancelled' });
});
