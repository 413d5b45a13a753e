import assert from 'node:assert/strict';
import { test } from 'node:test';
import { until } from '../../../support/until.js';

/** ../../tools/try/libraries.test.js has the rest of what the libraries do, without a VM. */
export function testLibrary(world, language) {
  const ask = (order, options = {}) => world.ask('vm', order, options);

  test('hooks run before the next message, and a wait goes on through a sleep', async () => {
    await world.client.create('vm', { snapshot: language, secrets: ['key'] });
    const waited = ask({ order: 'wait', key: 'k' });
    const [{ local }] = await world.outbox('vm', 1);
    await until('it sleeps in its wait', async () => (await world.sleep('vm')).waitingFor?.includes('k'));
    await world.client.signal('vm', 'k', 'yes');
    const { result, notices } = await waited;
    assert.deepEqual(result, { local, timedOut: false, data: 'yes' });
    assert.deepEqual(
      notices.slice(-2).map(({ type, reason }) => `${type} ${reason}`),
      ['suspend command', 'resume wake'],
    );
    assert.equal((await ask({ order: 'secret', name: 'key' })).result, 'key-of-the-test');
  });

  test('a handler streams, sets timers, fails and is cancelled, in one process', async () => {
    await world.client.create('vm', { snapshot: language });
    const chunks = [];
    const onChunk = (chunk) => chunks.push(chunk.text());
    const { pid } = await ask({ order: 'stream', parts: ['zo', 'ë'] }, { onChunk });
    assert.deepEqual(chunks, ['zo', 'ë']);
    await ask({ order: 'setTimer', key: 'soon', when: { in: '1s' } });
    assert.equal((await world.outbox('vm', 1))[0].timer, 'soon');
    await assert.rejects(ask({ order: 'fail', retry: false }), {
      code: 'agent_failed',
      message: /told to fail/,
    });
    const { answered } = await world.hang('vm', language);
    await world.client.cancel('vm');
    await assert.rejects(answered, { code: 'cancelled' });
    const after = await until('its hook has run', async () => {
      const state = await ask({ order: 'state' });
      return state.notices.at(-1).type === 'cancel' && state;
    });
    await ask({ order: 'sleep' });
    assert.deepEqual(
      [after.pid, after.notices.at(-1)],
      [pid, { type: 'cancel', id: language, reason: 'command' }],
    );
    await world.asleep('vm');
  });
}
