import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CONTRACT } from '../../../../support/contract.js';
import { useWorld } from '../../../../support/world.js';

const world = useWorld({ agent: CONTRACT.python });

async function crashAt(label, vm, act) {
  const { died } = await world.host.killAt(label, vm);
  await act();
  await died;
  await world.host.start();
}

test('kill -9 at effect:claimed still tells the agent that the effect is new', async () => {
  await world.fork('claimer');
  const command = [
    'curl',
    '-s',
    '--unix-socket',
    '/run/torpor/api.sock',
    '-X',
    'POST',
    'http://torpor/effects/charge',
  ];
  await crashAt('effect:claimed', 'claimer', () =>
    world.post('vm.exec', { vm: 'claimer', command }, 'claim'),
  );
  assert.equal(JSON.parse((await world.outcome('result.claimer.claim')).stdout).state, 'new');
});

test('kill -9 at timer:fired gives one message', async () => {
  await world.fork('ringer');
  await crashAt('timer:fired', 'ringer', () =>
    world.post('vm.inbox.ringer', { order: 'setTimer', key: 'once', when: { in: '1ms' } }, 'set'),
  );
  await world.outbox('ringer', 1);
  await world.sleep('ringer');
  assert.deepEqual(
    [(await world.ask('ringer', { order: 'state' })).seen.length, await world.client.listTimers('ringer')],
    [3, []],
  );
});

test('kill -9 at wait:recorded gives the signal to that wait, and to no other', async () => {
  await world.fork('waiter');
  await world.client.signal('waiter', 'key', 'yes');
  await crashAt('wait:recorded', 'waiter', () =>
    world.post('vm.inbox.waiter', { order: 'wait', key: 'key' }, 'first'),
  );
  assert.equal((await world.outcome('vm.reply.waiter.first')).result.data, 'yes');
  assert.equal(
    (await world.ask('waiter', { order: 'wait', key: 'key', timeout: '1ms' })).result.timedOut,
    true,
  );
});

test('kill -9 at cancel:replied cancels that message, and not the next', async () => {
  await world.fork('stopper');
  const { answered } = await world.hang('stopper', 'slow');
  await world.post('vm.inbox.stopper', { order: 'state' }, 'next');
  await crashAt('cancel:replied', 'stopper', () => world.post('vm.cancel', { vm: 'stopper' }, 'cancel'));
  await assert.rejects(answered, { code: 'cancelled' });
  assert.equal((await world.outcome('result.stopper.cancel')).message, 'slow');
  assert.deepEqual((await world.outcome('vm.reply.stopper.next')).seen, ['next']);
});
