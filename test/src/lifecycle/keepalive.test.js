import assert from 'node:assert/strict';
import { test } from 'node:test';
import { afterMessage, autoKeepaliveMs } from '#dist/src/lifecycle/keepalive.js';

const repeat = (count, ...gapsMs) => Array.from({ length: count }, () => gapsMs).flat();
const windowFor = (gapsMs, wakeMs = 200) => autoKeepaliveMs({ gapsMs, wakeMs, captureMs: 400 });

test('auto stays awake through a burst, and sleeps at once between rare messages', () => {
  assert.equal(windowFor(repeat(4, 4000, 8000, 6000, 3_600_000)), 10_000);
  assert.equal(windowFor(repeat(8, 3_600_000)), 1000);
});

test('auto bridges a gap only if a wake is dear enough, and with few gaps waits for the cost of a cycle', () => {
  assert.deepEqual([windowFor(repeat(8, 120_000)), windowFor(repeat(8, 120_000), 2000)], [1000, 150_000]);
  assert.equal(windowFor([5]), 60_000);
});

test('a gap runs from an answer to the next arrival, and a message that was waiting leaves none', () => {
  const rhythm = afterMessage(afterMessage(afterMessage(undefined, 0, 100), 600, 900), 700, 1000);
  assert.deepEqual(rhythm.gapsMs, [500]);
});
