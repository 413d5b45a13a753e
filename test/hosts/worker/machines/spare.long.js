// The empty VMM that a host keeps ready, and the load that begins in it before the VM is claimed.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { processesIn } from '../../../support/folders.js';
import { until } from '../../../support/until.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld();

const everyProcess = () => processesIn(world.folder, { withSpares: true });

/** Returns the spare's VMM, once the VM has answered "m1" and sleeps. */
async function sleepBesideSpare(vm, options) {
  await world.fork(vm, options);
  await world.ask(vm, 'count', { id: 'm1' });
  await world.sleep(vm);
  return spare();
}

/** The host starts the uplink last. */
function spare() {
  return until('a spare is ready', async () => {
    const found = (await everyProcess()).filter(({ isSpare }) => isSpare);
    return found.length === 2 && found.find(({ isUplink }) => !isUplink);
  });
}

/** A wake can come a moment before the host counts its spare as ready, so it is repeated until it takes one. */
function wakeIntoSpare(vm) {
  return until('a wake has used the spare', async () => {
    await world.sleep(vm);
    const { pid, token } = await spare();
    await world.ask(vm);
    const [machine] = await world.machines();
    return machine.pid === pid && token;
  });
}

test('a wake takes the spare, whose name becomes its generation token, and the host makes another', async () => {
  await sleepBesideSpare('first');
  const token = await wakeIntoSpare('first');
  assert.equal((await world.client.get('first')).generation.token, token);
  assert.equal(await world.sh('first', 'cat /run/torpor/generation'), token);
  assert.notEqual((await spare()).token, token);
});

test('a spare that has died costs a wake nothing', async () => {
  process.kill((await sleepBesideSpare('unlucky')).pid, 'SIGKILL');
  assert.deepEqual((await world.ask('unlucky', 'count', { id: 'm2' })).seen, ['m1', 'm2']);
  assert.deepEqual(await world.events('unlucky', 'vm.failed'), []);
});

test('a message that wakes nothing leaves no loaded machine, and no generation', async () => {
  await sleepBesideSpare('repeated');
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
  const { token } = await sleepBesideSpare('crashing');
  const { died } = await world.host.killAt('claim:recorded', 'crashing');
  await world.post('vm.inbox.crashing', 'count', 'm2');
  await died;
  await world.host.start();
  assert.deepEqual((await world.outcome('vm.reply.crashing.m2')).seen, ['m1', 'm2']);
  assert.ok((await everyProcess()).every((found) => found.token !== token));
  assert.equal((await world.history('crashing')).at(-1), 'vm.restored wake');
});

test('a host that stops leaves no spare', async () => {
  await sleepBesideSpare('last');
  assert.equal(await world.host.stop(), 0);
  assert.deepEqual(await everyProcess(), []);
  await world.host.start();
});
