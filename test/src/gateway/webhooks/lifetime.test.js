// How routes create and delete VMs.
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';
import { parse } from 'yaml';
import { webhookSender } from '#dist/schemas/values/sender.js';
import { ACTING_FOR } from '#dist/src/client/gateway-records.js';
import { modelHost } from '../../../support/model-fleet.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';
import { callerOf } from '../rest/http.js';
import { ended, hookFor } from './hooked.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '10s' }) });
const names = async () => (await world.client.list()).map(({ name }) => name);
const noVms = () => until('no VM is left', async () => (await names()).length === 0);

test('the example leaves no VM and no dead letter behind, whoever closes the pull request and whatever follows', async (t) => {
  await world.client.create('seed');
  await world.client.snapshot('seed', { name: 'reviewer' });
  await world.client.delete('seed');
  const example = await readFile(new URL('../../../../examples/gateway.yaml', import.meta.url), 'utf8');
  const { send } = await hookFor(t, world, parse(example).webhooks.github.routes);
  let count = 0;
  /** Gives the route that took the event, and how it ended. */
  const happen = async (type, more = {}, id = `pr-${++count}`) => {
    const [event, action] = type.split('.');
    const pull = { repository: { full_name: 'acme/shop' }, pull_request: { number: 7 } };
    await send({ ...pull, action, sender: { type: 'User' }, id, ...more }, { event, id });
    const { route, answer } = await ended(world, id);
    return `${route.name} ${answer.state}`;
  };
  const comment = { pull_request: undefined, issue: { number: 7, pull_request: { url: 'u' } } };
  const approval = { review: { state: 'approved' } };

  assert.equal(await happen('pull_request.opened', {}, 'opening'), 'open answered');
  const [{ name, ttl, labels }] = await world.client.list();
  assert.deepEqual([ttl, labels], ['30d', { repository: 'acme/shop', pull: '7' }]);
  assert.equal(await happen('pull_request.synchronize'), 'update answered');
  assert.equal(await happen('issue_comment.created', comment), 'comment answered');
  assert.equal(await happen('pull_request_review.submitted', approval), 'approval answered');
  assert.deepEqual(await names(), [name]);
  await world.sleep(name);
  assert.equal(await happen('pull_request.closed', { sender: { type: 'Bot' } }, 'closing'), 'close answered');
  await noVms();
  const deleted = await until('it has its event', async () => (await world.events(name, 'vm.deleted'))[0]);
  assert.deepEqual([deleted.data.reason, deleted.authtype], ['answered', 'webhook']);

  assert.equal(await happen('pull_request.labeled'), 'update dropped');
  assert.equal(await happen('pull_request_review_comment.created'), 'update dropped');
  assert.equal(await happen('issue_comment.created', comment), 'comment dropped');
  assert.equal(await happen('pull_request_review.submitted', approval), 'approval failed');
  assert.equal(await happen('pull_request.closed'), 'close dropped');
  assert.equal(await happen('pull_request.opened', {}, 'opening'), 'open answered');
  assert.deepEqual([await names(), await world.client.listLetters()], [[], []]);

  assert.equal(await happen('pull_request.reopened'), 'open answered');
  await happen('pull_request.closed', { sender: { type: 'Bot' } }, 'closing');
  assert.equal((await world.ask(name)).length, 2, 'the first close, delivered again, does not delete it');
  assert.equal(await happen('pull_request.closed'), 'close answered');
  await noVms();
});

test('the messages behind the one that deletes the VM meet no VM', async (t) => {
  const { send } = await hookFor(t, world, [
    { types: 'open', vm: 'queue', template: 'default' },
    { types: 'close', vm: 'queue', deleteAfterReply: true },
    { types: 'note', vm: 'queue', create: false },
    { vm: 'queue' },
  ]);
  await world.client.post('queue', 'wait go', { template: 'default' });
  const events = ['close', 'note', 'other', 'open'];
  for (const event of events) await send({ event }, { event, id: event });
  await world.client.signal('queue', 'go');
  const all = await Promise.all(events.map((id) => ended(world, id)));
  assert.deepEqual(
    all.map(({ answer }) => answer.state),
    ['answered', 'dropped', 'failed', 'answered'],
  );
  assert.equal(Buffer.from(all[3].reply.data).toString(), JSON.stringify([all[3].message]), 'it is a new VM');
  assert.deepEqual(
    (await world.client.listLetters('queue')).map(({ id }) => id),
    [all[2].message],
  );
});

test('a VM that fails its last message stays, and no plain client can ask for a deletion', async () => {
  const headers = { 'Torpor-After-Reply': 'delete' };
  await world.client.create('kept');
  await assert.rejects(world.client[ACTING_FOR](webhookSender('a')).send('kept', 'fail', { headers }), {
    code: 'agent_failed',
  });
  await assert.rejects(world.client.send('kept', 'count', { headers }), { code: 'forbidden' });
  await world.ask('kept');
  assert.deepEqual(await names(), ['kept']);
});

test("a dead letter hides its route's options, and keeps them and the deletion when it is resent", async (t) => {
  const options = { env: { KEY: 'hunter2' }, memoryMib: '128', labels: { title: 'of {title}{missing}' } };
  const route = { vm: 'resent', snapshot: 'later', options, deleteAfterReply: true };
  const { send, gateway } = await hookFor(t, world, [route]);
  await send({ title: `é\r\n😀${'€'.repeat(5000)}` }, { id: 'resent' });
  const { letter } = (await ended(world, 'resent')).answer;
  const shown = await callerOf(gateway).json(`GET /v1/vms/resent/letters/${letter}`);
  assert.doesNotMatch(JSON.stringify(shown), /hunter2/);

  await world.client.create('seed');
  await world.client.snapshot('seed', { name: 'later' });
  await world.client.delete('seed');
  await world.client.reply('resent', await world.client.resendLetter('resent', letter));
  await noVms();
  const [{ data }] = await world.events('resent', 'vm.created');
  assert.equal(data.labels.title, 'of é  😀'.padEnd(256, '€'));
});

test('a VM is deleted at the ttl that its route gave it', async (t) => {
  const options = { keepalive: '0s', ttl: '1s' };
  const { send } = await hookFor(t, world, [{ vm: 'brief', template: 'default', options }]);
  await send({}, { id: 'brief' });
  await ended(world, 'brief');
  await noVms();
});

test('a host that dies just after the last answer still deletes the VM', async (t) => {
  const { send } = await hookFor(t, world, [{ vm: 'cut', template: 'default', deleteAfterReply: true }]);
  const { died } = await world.host.killAt('message:replied', 'cut');
  await send({}, { id: 'cut' });
  await died;
  await world.host.start();
  await noVms();
  assert.equal((await ended(world, 'cut')).answer.state, 'answered');
});
