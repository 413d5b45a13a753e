import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Turns } from '#dist/hosts/guest/supervisor/turns.js';

test('a large message is whole when an earlier attempt fails between its parts and its delivery', () => {
  const turns = new Turns({ mayOffer: () => true, onEnd() {}, onVoid() {} });
  const bodies = [];
  const stage = (attempt) => turns.stage({ key: 'k', attempt, index: 0, data: btoa('whole') });
  const deliver = (attempt) => {
    turns.wait({ give: ({ parts }) => bodies.push(Buffer.concat(parts).toString()) });
    void turns.deliver({ key: 'k', id: 'm', attempt, headers: [], body: '', timeoutMs: null });
  };
  stage(1);
  deliver(1);
  assert.equal(stage(1), false, 'the attempt in progress has its parts');
  stage(2);
  turns.agentExited('It crashed.', false);
  deliver(2);
  turns.agentExited('It crashed.', false);
  assert.deepEqual(bodies, ['whole', 'whole']);
});
