import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import { test } from 'node:test';
import { MessageRun } from '#dist/hosts/worker/intake/message-run.js';

/** In `arrivals`, a number is a message's sequence, and a string is a command's. */
function runAfter(arrivals, { isCluster = false } = {}) {
  const bus = Object.assign(new EventEmitter(), { isCluster, inbox: { nameOf: ({ vm }) => vm } });
  const run = new MessageRun(bus);
  for (const seq of arrivals)
    run.note({ position: { seq: Number(seq) }, vm: typeof seq === 'number' ? 'ann' : undefined });
  return { bus, run };
}

test('a run covers its own sequences, and none before or after them', () => {
  const { run } = runAfter([5, 6, 7]);
  assert.deepEqual([run.covers(5, 8), run.covers(4, 8), run.covers(5, 9)], [true, false, false]);
});

for (const [what, arrivals] of [
  ['a command', [5, '6', 7]],
  ['an arrival that another host got', [5, 7]],
  ['an arrival that comes again', [5, '6', 7, 5]],
])
  test(`a run ends at ${what}`, () => assert.equal(runAfter(arrivals).run.covers(5, 7), false));

test('a run is not trusted where the bus may have lost its tail', () => {
  assert.equal(runAfter([5, 6], { isCluster: true }).run.covers(5, 6), false);
  const { bus, run } = runAfter([5, 6]);
  bus.emit('reconnect');
  assert.equal(run.covers(5, 6), false);
});
