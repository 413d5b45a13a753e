import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { useWorld } from '../../../support/world.js';
import { assertArrivesWhole, HOOKED, hookedGateway } from './agent.js';
import { deliver, senders } from './senders.js';

const world = useWorld({ agent: HOOKED });

test('a webhook creates its VM, a retry does no work, and the trace reaches guest, reply and events', async (t) => {
  const gateway = await hookedGateway(t, world);
  const traceparent = `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`;
  const post = async (id, text) =>
    JSON.parse(
      (await deliver(gateway, 'github', senders.github({ user: 1, text }, { id }), { traceparent })).text,
    ).stored[0];
  const [first, retry, next] = [await post('one', 'a'), await post('replayed', 'a'), await post('two', 'b')];
  assert.deepEqual(retry, first);
  const reply = await world.client.reply(next.vm, next.id);
  assert.deepEqual(
    [reply.json().count, reply.json().trace, reply.traceparent],
    [3, traceparent, traceparent],
    'the snapshot has had one',
  );
  assert.equal(
    (await world.client.exec(next.vm, ['printenv', 'TRACEPARENT'], { traceparent })).stdout,
    `${traceparent}\n`,
  );
  assert.deepEqual(
    (await world.events(next.vm)).map((event) => event.traceparent),
    Array(4).fill(traceparent),
  );
});

test('a body too large for the bus arrives whole, and its parts stay for just as long as they are needed', async (t) => {
  const vm = await assertArrivesWhole(t, world, 1_200_000);
  const failing = Buffer.concat([Buffer.from('fail'), randomBytes(1_100_000)]);
  await world.client.update(vm, { maxAttempts: 2 });
  await assert.rejects(world.client.send(vm, failing), { code: 'agent_failed' });
  const partsAfterSweep = async (nowMs = Date.now() + 3_600_000) => {
    await world.bus.parts.sweep(new AbortController().signal, nowMs);
    return (await world.bus.jsm.streams.info('TORPOR_PARTS')).state.messages;
  };
  assert.equal(
    await partsAfterSweep(),
    6,
    'a replay would need the first, and the dead letter has the second',
  );
  await world.sleep(vm);
  assert.equal(await partsAfterSweep(Date.now()), 3);
  // The message of this part may still be on its way.
  await world.bus.js.publish(`vm.part.${vm}.unsent.0`, 'x');
  assert.deepEqual([await partsAfterSweep(Date.now()), await partsAfterSweep()], [4, 3]);
  const [{ letter }] = await world.client.listLetters(vm);
  assert.ok(failing.equals((await world.client.readLetter(vm, letter)).data));

  await world.post(`vm.inbox.${vm}`, '', 'lost', [['torpor-parts', 'unknown 2']]);
  await assert.rejects(world.client.reply(vm, 'lost'), {
    code: 'not_found',
    message: /Part 0 of the message is missing/,
  });
});
