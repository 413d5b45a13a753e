// What the released Torpor stores in a data folder, and the check that all of it is still there.
import assert from 'node:assert/strict';
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { connect } from 'torpor';
import { Bus } from '#dist/src/bus/bus.js';
import { Stream } from '#dist/src/bus/storage/stream.js';
import { BUSYBOX } from '#dist/schemas/guest/tools.js';
import { checkEvents } from '../../support/check-events.js';
import { until } from '../../support/until.js';
import { startUp } from './up.js';

const WAIT = { wait: '300s' };

const ask = async (client, vm, order, id) => (await client.send(vm, order, { id, ...WAIT })).json();
const sh = async (client, vm, script, id) =>
  (await client.exec(vm, ['sh', '-ec', script], { id, ...WAIT })).stdout;

/** Gives what `assertNothingLost` compares with. */
export async function writeReleasedData(release, home, env) {
  const up = startUp(join(release, 'dist/src/cli/main.js'), home, { env });
  try {
    const url = await up.url();
    const client = await (await import(join(release, 'dist/src/client/index.js'))).connect({ url });
    const stored = await work(client, join(home, 'bot')).finally(() => client.close());
    const { exitCode, stderr } = await up.stop('SIGINT');
    assert.equal(exitCode, 0, stderr);
    return stored;
  } finally {
    await up.stop('SIGKILL');
  }
}

async function work(client, templateFolder) {
  await mkdir(templateFolder);
  await copyFile(new URL('agent.py', import.meta.url), join(templateFolder, 'agent.py'));
  const file = { name: 'bot', files: { 'agent.py': '/srv/agent.py' }, command: ['python3', '/srv/agent.py'] };
  await writeFile(join(templateFolder, 'torpor.yaml'), JSON.stringify(file));
  await client.buildTemplate(templateFolder);

  await client.create('alice', { template: 'bot', env: { OWN: 'value' }, ...WAIT });
  const paid = await ask(client, 'alice', 'pay', 'paid');
  const snapshot = await client.snapshot('alice', { name: 'after-paying', ...WAIT });
  await sh(client, 'alice', 'echo once >>/root/notes', 'noted');
  const server = `echo serving; exec ${BUSYBOX} httpd -f -p 8000 -h /data`;
  await client.vm('alice').commands.run(server, { background: 'web', ...WAIT });
  await ask(client, 'alice', 'later', 'timed');
  await assert.rejects(ask(client, 'alice', 'fail', 'failed'), { code: 'agent_failed' });

  const heard = [];
  const subscription = await client.subscribe('reader', (said) => heard.push(said.text()), {
    source: 'outbox',
  });
  await ask(client, 'alice', 'publish', 'heard');
  await until('the subscriber has heard', () => heard.length > 0);
  await subscription.close();
  await ask(client, 'alice', 'publish', 'unheard');

  for (const vm of ['waiter', 'reborn']) await client.create(vm, { snapshot: 'after-paying', ...WAIT });
  await ask(client, 'reborn', 'count', 'first-life');
  await client.evict('reborn', WAIT);
  await client.post('waiter', 'wait', { id: 'waiting' });
  await client.evict('waiter', WAIT);
  assert.deepEqual((await client.get('waiter')).waitingFor, ['approval']);

  const events = [];
  for await (const event of client.events()) events.push(event);
  const stored = {
    ...{ paid, snapshot, events, letters: await client.listLetters() },
    ...{ effects: await client.listEffects('alice'), timers: await client.listTimers('alice') },
    ...{ templates: await client.listTemplates(), reborn: await client.get('reborn') },
  };
  // Last, so that it comes due only after the host has stopped.
  await ask(client, 'alice', 'soon', 'timed-soon');
  return stored;
}

/** With the released client and server, and no host. Only their order makes some of these succeed. */
export async function queueRequests(release, home, oldServer) {
  const from = (path) => import(join(release, 'dist', path));
  const [{ startNatsServer }, released, { submit }, messages, { takeCommand }] = await Promise.all(
    [
      'hosts/local/nats-server.js',
      'src/bus/bus.js',
      'src/bus/submit.js',
      'src/bus/messages.js',
      'hosts/worker/intake.js',
    ].map(from),
  );
  // The released code takes its server only from the environment.
  const { env } = process;
  process.env = { ...env, NATS_SERVER_BIN: oldServer };
  const server = await startNatsServer({ folder: join(home, 'bus'), port: undefined }).finally(
    () => (process.env = env),
  );
  const bus = await released.Bus.connect({ url: server.url, name: 'test' });
  const post = (subject, body, id) =>
    submit(bus, subject, Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)), [
      ['Torpor-Id', id],
    ]);
  try {
    assert.equal(bus.nc.info.version, '2.9.10');
    const { answerStatus } = await from('src/bus/status.js');
    const { timers } = await answerStatus(bus, 'status.timer.list', { vm: 'alice' });
    assert.equal(timers.length, 2, 'no timer has fired yet');

    // As a host leaves a command that it has moved to the VM's own lane, and not yet run.
    await post('vm.update', { vm: 'alice', labels: { step: 'first' }, timeout: '2h' }, 'in-lane');
    const taken = await messages.lastMessage(bus, 'TORPOR_COMMANDS', 'vm.update');
    await takeCommand({ bus, step() {} }, taken);
    await messages.deleteMessage(bus, 'TORPOR_COMMANDS', taken.position.seq);

    await post('vm.update', { vm: 'alice', labels: { step: 'second' } }, 'queued');
    await post('vm.inbox.alice', 'count', 'queued-1');
    await post('vm.inbox.alice', 'count', 'queued-2');
    await post('vm.delete', { vm: 'reborn' }, 'death');
    await post('vm.create', { vm: 'reborn', snapshot: 'after-paying' }, 'birth');
    await post('vm.inbox.reborn', 'count', 'second-life');
    await post('vm.inbox.waiter', 'count', 'regretted');
    await post('vm.cancel', { vm: 'waiter', id: 'regretted' }, 'regret');
    await post('snapshot.delete', { snapshot: 'missing' }, 'refused');
  } finally {
    await bus.close();
    await server.stop();
  }
}

export async function assertNothingLost(url, stored) {
  const [client, bus] = await Promise.all([connect({ url }), Bus.connect({ url, name: 'test' })]);
  try {
    await assertQueuedRequestsRan(client, bus, stored);
    await assertStateIsKept(client, stored);
    const events = [];
    for await (const event of client.events()) events.push(event);
    const ids = (list) => list.map(({ id }) => id);
    assert.deepEqual(ids(events).slice(0, stored.events.length), ids(stored.events));
    // The release's host published more events as it stopped.
    const lastOld = events.findLastIndex(({ authtype }) => authtype === undefined);
    assert.ok(lastOld < events.length - 1, 'the new host names senders');
    checkEvents(events, { isOld: (event) => events.indexOf(event) <= lastOld });
    assert.deepEqual(
      events.filter(({ type }) => /vm\.(failed|recovered)/.test(type)),
      [],
    );
  } finally {
    await Promise.all([client.close(), bus.close()]);
  }
}

async function assertQueuedRequestsRan(client, bus, stored) {
  const resultOf = async (key) => {
    const { data } = await until(`${key} has a result`, () =>
      new Stream(bus, 'TORPOR_RESULTS').last(`result.${key}`),
    );
    return JSON.parse(Buffer.from(data).toString());
  };
  for (const key of ['alice.in-lane', 'alice.queued', 'reborn.death', 'reborn.birth', 'waiter.regret'])
    assert.deepEqual([key, (await resultOf(key)).error], [key, undefined]);
  assert.equal((await resultOf('missing.refused')).error.code, 'not_found');
  const { labels, timeout } = await client.get('alice');
  assert.deepEqual([labels, timeout], [{ step: 'second' }, '2h']);

  const { seen } = (await client.reply('alice', 'queued-2', WAIT)).json();
  assert.deepEqual(seen, ['paid', 'timed', 'heard', 'unheard', 'timed-soon', 'queued-1', 'queued-2']);
  assert.deepEqual((await client.reply('reborn', 'second-life', WAIT)).json().seen, ['paid', 'second-life']);
  assert.notEqual((await client.get('reborn')).uid, stored.reborn.uid);
  await assert.rejects(client.reply('waiter', 'regretted', WAIT), { code: 'cancelled' });
}

async function assertStateIsKept(client, stored) {
  await client.signal('waiter', 'approval', 'granted', WAIT);
  assert.deepEqual((await client.reply('waiter', 'waiting', WAIT)).json(), {
    result: 'granted',
    seen: ['paid', 'waiting'],
  });

  const heard = [];
  const subscription = await client.subscribe('reader', (said) => heard.push(said.text()), {
    source: 'outbox',
  });
  await until('the timer has fired', () => heard.includes('rang')).finally(() => subscription.close());
  assert.deepEqual(heard, ['unheard', 'rang']);
  await until('only the later timer is left', async () => (await client.listTimers('alice')).length === 1);
  assert.deepEqual(await client.listTimers('alice'), stored.timers);

  // A repeated id does no work, and an effect is not repeated.
  assert.deepEqual(await ask(client, 'alice', 'pay', 'paid'), stored.paid);
  await sh(client, 'alice', 'echo once >>/root/notes', 'noted');
  assert.equal(await sh(client, 'alice', 'touch /root/mended; cat /root/notes; echo $OWN'), 'once\nvalue\n');
  assert.deepEqual(await client.listEffects('alice'), stored.effects);
  assert.equal((await ask(client, 'alice', 'pay', 'paid-again')).result, stored.paid.result);

  assert.deepEqual(await client.listLetters(), stored.letters);
  const again = await client.resendLetter('alice', stored.letters[0].letter, WAIT);
  assert.equal((await client.reply('alice', again, WAIT)).json().seen.at(-1), again);

  const snapshot = (await client.listSnapshots()).find(({ name }) => name === 'after-paying');
  assert.equal(snapshot.digest, stored.snapshot.digest);
  const titleOf = ({ name, version, digest }) => `${name}@${version} ${digest}`;
  const templates = (await client.listTemplates()).map(titleOf);
  for (const template of stored.templates) assert.ok(templates.includes(titleOf(template)), template.name);
  await client.create('fresh', { template: 'bot', ...WAIT });
  assert.deepEqual((await ask(client, 'fresh', 'count', 'new')).seen, ['new']);
}
