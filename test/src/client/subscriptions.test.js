import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { after, before, beforeEach, test } from 'node:test';
import { until } from '../../support/until.js';
import { eventOf, Rig } from '../audit/rig.js';

const rig = new Rig();
before(() => rig.start());
beforeEach(() => rig.resetStream());
after(() => rig.stop());

const consumers = async () => (await rig.bus.jsm.streams.info('TORPOR_EVENTS')).state.consumer_count;

test('unsubscribing ends every open subscription of that name, and none makes it again', async () => {
  const heard = [];
  await rig.publish(eventOf('alice', 1));
  const subscribe = () => rig.client.subscribe('mine', ({ id }) => heard.push(id), { concurrency: 4 });
  const open = [await subscribe(), await subscribe()];
  await until('it is heard', () => heard.length === 1);
  assert.equal(await rig.client.unsubscribe('mine'), true);
  await Promise.all(open.map(({ ended }) => ended));
  assert.deepEqual([heard.length, await consumers()], [1, 0]);
});

test('a subscription that is unsubscribed while its handler runs ends after that handler', async () => {
  const handler = new EventEmitter();
  const begun = once(handler, 'begun');
  const subscription = await rig.client.subscribe('mine', () => {
    handler.emit('begun');
    return once(handler, 'release');
  });
  await rig.publish(eventOf('alice', 1), eventOf('alice', 2));
  await begun;
  await rig.client.unsubscribe('mine');
  handler.emit('release');
  await subscription.ended;
  assert.equal(await consumers(), 0);
});

test('a subscription goes on when its stream is lost and made again', async () => {
  const heard = [];
  const subscription = await rig.client.subscribe('mine', ({ id }) => heard.push(id));
  await rig.resetStream();
  await rig.publish(eventOf('alice', 1));
  await until('it is heard', () => heard.length === 1);
  await subscription.close();
});
