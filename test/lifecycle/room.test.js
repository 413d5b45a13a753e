import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Room } from '#dist/src/lifecycle/room.js';

function fullRoom() {
  const [room, rung] = [new Room(300), []];
  const ask = (vm, memoryMib = 100) => room.ask(vm, memoryMib, () => rung.push(vm));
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

test('those that wait are admitted in order, so a large VM is not starved by small ones', () => {
  const { room, rung, ask } = fullRoom();
  assert.deepEqual([ask('large', 200), ask('small')], ['ever', 'ever']);
  room.leave('a');
  assert.deepEqual([rung, room.spare], [[], { freeMib: 0, idleMib: 0 }]);
  room.leave('b');
  assert.deepEqual(rung, ['large']);
});

test('room that was kept for an offer is freed unless an actor has come for it', () => {
  const room = new Room(300);
  for (const vm of ['came', 'never-came']) room.ask(vm, 100);
  room.ask('came', 100, () => undefined);
  for (const vm of ['came', 'never-came']) room.withdraw(vm);
  assert.equal(room.spare.freeMib, 200);
});
