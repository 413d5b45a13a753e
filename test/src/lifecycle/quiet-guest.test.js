import assert from 'node:assert/strict';
import { test } from 'node:test';
import { quietAfter, whyNeverAsks } from '#dist/src/lifecycle/quiet-guest.js';

/** Looks every 5 s for an hour. Gives the second at which the message fails, and why. */
function failureOf(usageAt) {
  for (let second = 5, quiet; second <= 3600; second += 5) {
    const usage = { uptimeMs: second * 1000, cpuMs: 0, readBytes: 0, isListening: false, ...usageAt(second) };
    quiet = quietAfter(quiet, usage);
    const why = whyNeverAsks(quiet);
    if (why) return { second, why };
  }
}

test('an idle server is given 20 s from when it listens, and any other idle program 2 minutes', () => {
  const server = failureOf((second) => ({ cpuMs: second * 10, isListening: second >= 30 }));
  assert.equal(server.second, 50);
  assert.match(server.why, /never asked for a message.*torpor vm forward.*GET \/next/);
  const sleeper = failureOf(() => ({}));
  assert.equal(sleeper.second, 125);
  assert.doesNotMatch(sleeper.why, /forward|host/);
});

test('an agent that computes, reads or downloads is waited for, even with a port open', () => {
  assert.equal(
    failureOf((second) => ({ cpuMs: second * 100, isListening: true })),
    undefined,
  );
  assert.equal(
    failureOf((second) => ({ readBytes: second * 10_000, isListening: true })),
    undefined,
  );
  assert.equal(failureOf((second) => ({ cpuMs: Math.min(second, 600) * 1000 })).second, 720);
});

test('time in which the machine is paused does not count', () => {
  assert.equal(
    failureOf(() => ({ uptimeMs: 5000, isListening: true })),
    undefined,
  );
});
