import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runBusCommand } from '#dist/hosts/worker/intake/bus-commands.js';
import { SYSTEM } from '#dist/schemas/values/sender.js';
import { modelHost } from '../../../support/model-fleet.js';
import { useWorld } from '../../../support/world.js';

const world = useWorld({ agent: null, makeHost: modelHost({ lease: '30s' }) });

for (const [subject, vm] of [
  ['letter.delete', 'deleted'],
  ['letter.resend', 'resent'],
])
  test(`${subject} removes the letter before it gives its result, and gives that again after a crash`, async () => {
    await assert.rejects(world.ask(vm), { code: 'not_found' });
    const [{ letter }] = await world.client.listLetters(vm);
    await world.client.create(vm);
    const timeUs = Date.now() * 1000;
    const results = [];
    const run = (seq) =>
      runBusCommand(
        { subject, body: { vm, letter } },
        {
          bus: world.bus,
          cause: { id: `c${seq}`, position: { seq, timeUs }, sender: SYSTEM },
          succeed: async (result) => results.push([result, await world.client.listLetters(vm)]),
        },
      );
    await run(1000);
    await run(1000);
    await assert.rejects(run(1001), { code: 'not_found' });
    const expected = [vm === 'resent' ? { message: `again-${letter}` } : {}, []];
    assert.deepEqual(results, [expected, expected]);
    assert.equal((await world.events(vm, `letter.${vm}`)).length, 1);
  });
