// Works out when an agent's timers fire.
import { Cron } from 'croner';
import { messageOf, TorporError } from '../../schemas/errors.js';
import { LIMITS } from '../../schemas/limits.js';
import type { TimerEntry } from '../../schemas/records/agent.js';
import { durationMs } from '../../schemas/values/duration.js';
import type { Schedule } from '../../schemas/values/timers.js';

const LATEST_DUE_MS = Date.UTC(9999, 0);

export interface TimerRequest extends Pick<TimerEntry, 'key' | 'origin' | 'body' | 'contentType'> {
  schedule: Schedule;
}

/** A timer replaces the one with its key. A recurring timer that is set again with the same interval keeps its times. */
export function withTimer(timers: TimerEntry[], timer: TimerRequest, nowMs: number): TimerEntry[] {
  const { schedule, ...request } = timer;
  const { every, cron, timezone } = schedule;
  const existing = timers.find(({ key }) => key === request.key);
  if (existing?.origin === request.origin) return timers;
  const others = timers.filter((other) => other !== existing);
  const isSameInterval = every !== undefined && durationMs(existing?.every ?? 'never') === durationMs(every);
  if (existing && isSameInterval && (schedule.in ?? schedule.at) === undefined)
    return [...others, { ...existing, body: request.body, contentType: request.contentType }];
  if (others.length >= LIMITS.timers)
    throw new TorporError('queue_full', `A VM has at most ${LIMITS.timers} timers. Delete one first.`);
  const dueAt = new Date(firstDueMs(schedule, nowMs)).toISOString();
  return [...others, { ...request, dueAt, every, cron, timezone, fired: 0 }];
}

/** Moves a timer to its next time, or drops it. Missed times are skipped, so a long outage gives only one message. */
export function afterFiring(
  timers: TimerEntry[],
  timer: TimerEntry,
  lastSeq: number | undefined,
  nowMs: number,
): TimerEntry[] {
  const others = timers.filter(({ key }) => key !== timer.key);
  const { every, cron, timezone } = timer;
  const intervalMs = durationMs(every ?? 'never');
  const dueMs =
    cron === undefined
      ? nowMs + intervalMs - ((nowMs - Date.parse(timer.dueAt)) % intervalMs)
      : nextByCron(cron, timezone, nowMs);
  if (dueMs > LATEST_DUE_MS) return others;
  return [...others, { ...timer, dueAt: new Date(dueMs).toISOString(), fired: timer.fired + 1, lastSeq }];
}

export function nextDueMs(timers: TimerEntry[]): number {
  return Math.min(...timers.map(({ dueAt }) => Date.parse(dueAt)));
}

function firstDueMs({ in: delay, at, every, cron, timezone }: Schedule, nowMs: number): number {
  if (every !== undefined && durationMs(every) < LIMITS.timerLeastMs)
    throw new TorporError('invalid_request', `"every" must be ${LIMITS.timerLeastMs} ms or more.`);
  let dueMs = at === undefined ? nowMs + durationMs(delay ?? every ?? 'never') : Date.parse(at);
  if (cron !== undefined) dueMs = nextByCron(cron, timezone, nowMs);
  if (dueMs > LATEST_DUE_MS)
    throw new TorporError('invalid_request', 'This timer would never fire. Check its time.');
  return Math.max(dueMs, 0);
}

function nextByCron(pattern: string, timezone = 'UTC', nowMs: number): number {
  try {
    const cron = new Cron(pattern, { timezone });
    // In the hour that the end of summer time repeats, croner gives times of the first round, which have passed.
    for (let fromMs = nowMs; ; fromMs += 60_000) {
      const dueMs = cron.nextRun(new Date(fromMs))?.getTime() ?? Infinity;
      if (dueMs > nowMs) return dueMs;
    }
  } catch (error) {
    const remedy = 'Use a pattern such as "0 9 * * MON-FRI", and a zone such as "Europe/Paris".';
    throw new TorporError('invalid_request', `Invalid "cron" or "timezone" (${messageOf(error)}). ${remedy}`);
  }
}
