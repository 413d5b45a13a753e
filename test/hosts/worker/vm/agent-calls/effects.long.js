// A payment service is charged exactly once, whatever happens between the request and its answer.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { SERVICE, useInternet } from '../../../network/internet.js';
import { CONTRACT } from '../../../../support/contract.js';
import { isolate } from '../../../../support/isolated.js';
import { Payments } from '../../../../support/payments.js';
import { until } from '../../../../support/until.js';

await isolate(import.meta.url);
const { internet, world } = useInternet(undefined, CONTRACT.python);

let payments;
beforeEach(() => {
  payments = new Payments();
  internet.service = payments.handle;
});

const pay = (vm, order = {}, id = undefined) =>
  world.ask(vm, { order: 'pay', address: SERVICE, ...order }, { id });

/** Returns once the service has the request, which it does not answer. */
async function beginPaying(vm, order = {}, { charges = true } = {}) {
  const stalled = payments.stallNext({ charges });
  const answered = pay(vm, order, 'order');
  answered.catch(() => undefined);
  return { answered, response: await stalled };
}

async function loseMachine(vm) {
  const { token } = (await world.client.get(vm)).generation;
  process.kill((await world.machines()).find((machine) => machine.token === token).pid, 'SIGKILL');
}

const FAULTS = {
  'evicted by force': (vm) => world.client.evict(vm, { force: true }),
  'rolled back': (vm) => world.client.restore(vm, { snapshot: 'agent' }),
  killed: loseMachine,
};
for (const [fault, cause] of Object.entries(FAULTS)) {
  test(`a VM that is ${fault} between request and answer charges once`, async () => {
    const vm = fault.replaceAll(' ', '-');
    await world.fork(vm);
    const { answered } = await beginPaying(vm);
    assert.deepEqual(
      (await world.client.listEffects(vm)).map(({ key, state }) => [key, state]),
      [['order/charge', 'unknown']],
    );
    await cause(vm);
    assert.deepEqual((await answered).result, { number: 1 });
    const [{ state, idempotencyKey }] = await world.client.listEffects(vm);
    assert.deepEqual([state, payments.charges], ['done', [idempotencyKey]]);
  });
}

test('a charge that never reached the service is made after a loss, and a replay or rollback gets its result', async () => {
  await world.fork('again');
  const { answered } = await beginPaying('again', { lifelong: true }, { charges: false });
  await loseMachine('again');
  assert.deepEqual((await answered).result, { number: 1 });

  internet.service = () => assert.fail('a done effect asks nobody');
  await loseMachine('again');
  assert.deepEqual((await world.ask('again', { order: 'state' }, { id: 'next' })).seen, ['order', 'next']);
  await world.client.restore('again', { snapshot: 'agent' });
  assert.deepEqual((await pay('again', { lifelong: true })).result, { number: 1 });
  assert.equal(payments.charges.length, 1);
});

test('a snapshot that caught a charge does not make it again, in a fork or after a rollback', async () => {
  await world.fork('caught');
  const { answered, response } = await beginPaying('caught', { scope: 'family' });
  await world.client.snapshot('caught', { name: 'mid-charge' });
  response.end('{"number":1}');
  await answered;
  await world.client.create('twin', { snapshot: 'mid-charge' });
  await world.client.restore('caught', { snapshot: 'mid-charge' });
  for (const vm of ['caught', 'twin'])
    assert.deepEqual((await pay(vm, { scope: 'family' })).result, { number: 1 });
  assert.equal(payments.charges.length, 1);
});

test("a fork does not take up an effect of its parent's own that the snapshot caught", async () => {
  await world.fork('parent');
  await beginPaying('parent', { lifelong: true });
  await world.client.snapshot('parent', { name: 'paying' });
  const { seen } = await world.ask('child', { order: 'state' }, { id: 'first', snapshot: 'paying' });
  assert.deepEqual([seen, payments.charges.length], [['first'], 1]);
});

test('an unknown effect is never repeated blindly, and an outside party settles it while the VM sleeps', async () => {
  await world.fork('unsure');
  const { answered } = await beginPaying('unsure', { reconciles: false });
  await assert.rejects(world.client.settleEffect('unsure', 'order/charge', { done: false }), {
    code: 'conflict',
  });
  await loseMachine('unsure');
  await assert.rejects(answered, { code: 'agent_failed', message: /may have happened/ });
  const { generation } = await world.sleep('unsure');

  await world.client.settleEffect('unsure', 'order/charge', { done: true, result: { number: 99 } });
  await assert.rejects(world.client.settleEffect('unsure', 'order/charge', { done: false }), {
    code: 'conflict',
  });
  await assert.rejects(world.client.settleEffect('unsure', 'other', { done: true }), { code: 'not_found' });
  assert.deepEqual((await world.asleep('unsure')).generation, generation);
  const [{ letter }] = await world.client.listLetters('unsure');
  const reply = await world.client.reply('unsure', await world.client.resendLetter('unsure', letter));
  assert.deepEqual([reply.json().result, payments.charges.length], [{ number: 99 }, 1]);
});

test('one of a family performs its effect, and another takes over if that one is deleted', async () => {
  const order = { scope: 'family', name: 'deploy' };
  for (const vm of ['a', 'b', 'c']) await world.fork(vm);
  await beginPaying('a', order);
  const others = Promise.all([pay('b', order), pay('c', order)]);
  await world.client.delete('a');
  assert.deepEqual(
    (await others).map(({ result }) => result),
    [{ number: 1 }, { number: 1 }],
  );
  assert.equal(payments.charges.length, 1);
  await until('it is done', async () =>
    (await world.client.listEffects('c', { scope: 'family' })).some(
      ({ key, state }) => key === 'deploy' && state === 'done',
    ),
  );
});
