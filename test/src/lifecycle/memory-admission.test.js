import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MemoryAdmission } from '#dist/src/lifecycle/admission/memory.js';

function fullRoom() {
  const [room, rung] = [new MemoryAdmission(300), []];
  const ask = (vm, memoryMib = 100) => room.reserveOrQueue(vm, memoryMib, () => rung.push(vm));
  assert.deepEqual(
    ['a', 'b', 'c'].map((vm) => ask(vm)),
    ['now', 'now', 'now'],
  );
  return { room, rung, ask };
}

test('the longest idle make room, and no more of them than are needed', () => {
  const { room, rung, ask } = fullRoom();
  for (const [vm, sinceMs] of [
    ['a', 3],
    ['b', 1],
    ['c', 2],
  ])
    room.report(vm, sinceMs);
  assert.equal(ask('large', 200), 'soon');
  room.balance();
  assert.deepEqual(rung, ['b', 'c']);
  assert.equal(room.report('b', undefined), false, 'one that has got work stays');
  assert.equal(room.report('a', 3), true, 'and the next goes instead');
});

test('a VM that waits for idle ones to go keeps its turn, and one that waits for busy ones holds up no other', () => {
  const { room, rung, ask } = fullRoom();
  room.leave('a');
  assert.deepEqual([ask('huge', 300), ask('small')], ['ever', 'now']);
  for (const vm of ['small', 'b']) room.report(vm, 1);
  assert.deepEqual([ask('large', 200), rung], ['soon', []]);
  room.leave('small');
  assert.equal(ask('later'), 'ever');
  room.leave('b');
  assert.equal(rung.at(-1), 'large');
});

test('room that was kept for an offer is freed unless an actor has come for it', () => {
  const room = new MemoryAdmission(300);
  for (const vm of ['came', 'never-came']) room.reserveOrQueue(vm, 100);
  room.reserveOrQueue('came', 100, () => undefined);
  for (const vm of ['came', 'never-came']) room.releaseIfUnclaimed(vm);
  assert.equal(room.spare.freeMib, 200);
});
