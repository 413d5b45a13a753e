// The empty VMMs that a host keeps ready, and the load that begins in one before the VM is claimed.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { processesIn } from '../../../support/folders.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld();

const everyProcess = () => processesIn(world.folder, { withSpares: true });

/** Returns the spares' VMMs, once the VM has answered "m1" and sleeps. */
async function sleepBesideSpares(vm) {
  await world.fork(vm);
  await world.ask(vm, 'count', { id: 'm1' });
  await world.sleep(vm);
  return spares();
}

/** The host starts each spare's uplink last. */
function spares() {
  return until('a spare is ready', async () => {
    const found = (await everyProcess()).filter(({ isSpare }) => isSpare);
    const vmms = found.filter(({ isUplink }) => !isUplink);
    return vmms.length > 0 && found.length === 2 * vmms.length && vmms;
  });
}

/** A wake can come a moment before the host counts a spare as ready, so the wakes are repeated until each takes one. */
function wakeIntoSpares(...vms) {
  return until('each wake has used a spare', async () => {
    for (const vm of vms) await world.sleep(vm);
    const pids = (await spares()).map(({ pid }) => pid);
    await Promise.all(vms.map((vm) => world.ask(vm)));
    const machines = await world.machines();
    return machines.every(({ pid }) => pids.includes(pid)) && machines;
  });
}

test('a wake takes a spare, whose name becomes its generation token, and the host makes another', async () => {
  await sleepBesideSpares('first');
  const [{ token }] = await wakeIntoSpares('first');
  assert.equal((await world.client.get('first')).generation.token, token);
  assert.equal(await world.sh('first', 'cat /run/torpor/generation'), token);
  assert.ok((await spares()).every((spare) => spare.token !== token));
});

test('wakes that come together each get a spare of their own', async () => {
  const vms = ['left', 'right'];
  for (const vm of vms) await world.fork(vm);
  const machines = await wakeIntoSpares(...vms);
  const named = await Promise.all(vms.map((vm) => world.sh(vm, 'cat /run/torpor/generation')));
  assert.deepEqual(named.sort(), machines.map(({ token }) => token).sort());
});

test('a spare that has died costs a wake nothing', async () => {
  for (const { pid } of await sleepBesideSpares('unlucky')) process.kill(pid, 'SIGKILL');
  assert.deepEqual((await world.ask('unlucky', 'count', { id: 'm2' })).seen, ['m1', 'm2']);
  assert.deepEqual(await world.events('unlucky', 'vm.failed'), []);
});

test('a message that wakes nothing leaves no loaded machine, and no generation', async () => {
  await sleepBesideSpares('repeated');
  const { generation } = await world.client.get('repeated');
  await world.post('vm.inbox.repeated', 'count', 'm1');
  await until(
    'the repeat is dropped',
    async () => (await world.bus.jsm.streams.info('TORPOR_INBOX')).state.messages === 0,
  );
  await until('no machine is left', async () => (await world.machines()).length === 0);
  assert.deepEqual((await world.asleep('repeated')).generation, generation);
});

test('kill -9 while a snapshot is loaded ahead of its claim loses nothing, and leaves no process', async () => {
  const tokens = (await sleepBesideSpares('crashing')).map(({ token }) => token);
  const { died } = await world.host.killAt('claim:recorded', 'crashing');
  await world.post('vm.inbox.crashing', 'count', 'm2');
  await died;
  await world.host.start();
  assert.deepEqual((await world.outcome('vm.reply.crashing.m2')).seen, ['m1', 'm2']);
  assert.ok((await everyProcess()).every(({ token }) => !tokens.includes(token)));
  assert.equal((await world.history('crashing')).at(-1), 'vm.restored wake');
});

test('a host that joins again does not take its spares for orphans', async () => {
  const pids = (await sleepBesideSpares('rejoined')).map(({ pid }) => pid);
  await world.client.drainHost(world.host.id);
  await world.hostIs(world.host, 'drained');
  const joins = async () => (await world.events(undefined, 'host.joined')).length;
  const joinsBefore = await joins();
  await world.client.resumeHost(world.host.id);
  await until('it serves again', async () => (await joins()) > joinsBefore);
  assert.ok((await everyProcess()).some(({ pid }) => pids.includes(pid)));
});

test('a host that stops leaves no spare', async () => {
  await sleepBesideSpares('last');
  assert.equal(await world.host.stop(), 0);
  assert.deepEqual(await everyProcess(), []);
  await world.host.start();
});
