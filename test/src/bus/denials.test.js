import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Denials } from '#dist/src/bus/repositories/events/denials.js';
import { range } from '../../support/until.js';

test('after a burst a sender has one event a minute, and a quiet spell gives the burst back', (t) => {
  let nowMs = 0;
  t.mock.timers.enable({ apis: ['setTimeout'] });
  t.mock.method(performance, 'now', () => nowMs);
  const pass = (ms) => {
    nowMs += ms;
    t.mock.timers.tick(ms);
  };
  const published = [];
  const publish = ({ data }) => Promise.resolve(published.push(`${data.operation} x${data.count}`));
  const denials = new Denials({ publish }, '/test', assert.fail);
  const refuse = (count) => {
    for (const n of range(count))
      denials.report({ type: 'api_key', id: 'ci' }, { operation: `op-${n}`, error: {} });
  };

  refuse(25);
  pass(59_999);
  assert.equal(published.splice(0).length, 10);
  pass(1);
  refuse(2);
  assert.deepEqual(published.splice(0), ['op-25 x15']);
  pass(60_000);
  assert.deepEqual(published.splice(0), ['op-2 x2']);
  pass(3_600_000);
  refuse(25);
  assert.equal(published.length, 10);
});
