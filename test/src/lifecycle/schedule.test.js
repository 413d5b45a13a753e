import assert from 'node:assert/strict';
import { test } from 'node:test';
import { afterFiring, nextDueMs, withTimer } from '#dist/src/lifecycle/schedule.js';

const set = (timers, schedule, nowMs, origin = String(nowMs)) =>
  withTimer(timers, { key: 'k', body: '', origin, schedule }, nowMs);

test('a recurring timer passes over missed times, and keeps its rhythm when it is set as it stands', () => {
  const timers = set([], { every: '10s' }, 1000);
  assert.equal(nextDueMs(afterFiring(timers, timers[0], 1, 75_000)), 81_000);
  assert.equal(nextDueMs(set(timers, { every: '10s' }, 5000)), 11_000);
});

test('the same call again changes nothing, another replaces the timer, and a single one goes when it fires', () => {
  const timers = set([], { in: '1s' }, 0, 'call');
  assert.deepEqual(
    [nextDueMs(set(timers, { in: '1s' }, 500, 'call')), nextDueMs(set(timers, { in: '1s' }, 500))],
    [1000, 1500],
  );
  assert.deepEqual(afterFiring(timers, timers[0], 1, 1000), []);
});

test("cron follows its zone's summer time", () => {
  const timers = set([], { cron: '0 9 * * *', timezone: 'Europe/Paris' }, Date.parse('2030-03-30T00:00:00Z'));
  const [next] = afterFiring(timers, timers[0], 1, nextDueMs(timers));
  assert.deepEqual([timers[0].dueAt, next.dueAt], ['2030-03-30T08:00:00.000Z', '2030-03-31T07:00:00.000Z']);
});

test('a schedule that is too quick, never comes or names no zone is refused', () => {
  for (const schedule of [
    { every: '1ms' },
    { cron: '0 0 30 2 *' },
    { cron: '* * * * *', timezone: 'Mars/Base' },
  ])
    assert.throws(() => set([], schedule, 0), { code: 'invalid_request' });
});

test('cron fires once in the hour that the end of summer time repeats', () => {
  const [{ dueAt }] = set(
    [],
    { cron: '30 1 * * *', timezone: 'America/New_York' },
    Date.parse('2026-11-01T06:10:00Z'),
  );
  assert.equal(dueAt, '2026-11-02T06:30:00.000Z');
});
