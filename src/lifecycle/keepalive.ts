// Chooses how long an idle VM stays awake with `keepalive: auto`. That time is the "window". It is weighed against
// a "cycle", which is a capture and a wake. A "gap" is the idle time between two messages.
import { NO_RHYTHM, type Rhythm, type VmData } from '../../schemas/records/vm.js';
import { durationMs } from '../../schemas/values/duration.js';

/** A capture and a wake keep a core busy and a sender waiting, so one second of them is worth this many idle ones. */
const CYCLE_WEIGHT = 100;
const KEPT_GAPS = 32;
/** With fewer gaps, the window equals the cost of a cycle. That never costs more than twice the best window. */
const FEWEST_GAPS = 8;
/** A window must be longer than the gaps that it is to cover, which vary. */
const MARGIN = 1.25;
const LEAST_MS = 1000;
const MOST_MS = 900_000;

export function keepaliveMs({ options, rhythm }: Pick<VmData, 'options' | 'rhythm'>): number {
  return options.keepalive === 'auto' ? autoKeepaliveMs(rhythm ?? NO_RHYTHM) : durationMs(options.keepalive);
}

/** The window that would have been cheapest for the latest gaps. */
export function autoKeepaliveMs(rhythm: Rhythm): number {
  const { gapsMs } = rhythm;
  const cycleMs = cycleCostMs(rhythm);
  const clamp = (windowMs: number): number => Math.min(Math.max(windowMs, LEAST_MS), MOST_MS);
  if (gapsMs.length < FEWEST_GAPS) return clamp(cycleMs);
  const costOf = (windowMs: number): number =>
    gapsMs.reduce((sum, gapMs) => sum + (gapMs <= windowMs ? gapMs : windowMs + cycleMs), 0);
  return gapsMs
    .map((gapMs) => clamp(gapMs * MARGIN))
    .reduce((best, windowMs) => (costOf(windowMs) < costOf(best) ? windowMs : best), LEAST_MS);
}

/** The cost of a capture and a wake, in idle milliseconds. Until a capture has been measured, it is taken to last as long as a wake. */
export function cycleCostMs({ captureMs, wakeMs }: Pick<Rhythm, 'captureMs' | 'wakeMs'>): number {
  return CYCLE_WEIGHT * ((captureMs || wakeMs) + wakeMs);
}

/** A message that was already waiting leaves no gap. */
export function afterMessage(rhythm: Rhythm = NO_RHYTHM, arrivedMs: number, endedMs: number): Rhythm {
  const gapMs = Math.round(arrivedMs - (rhythm.quietSinceMs ?? Infinity));
  const gapsMs = gapMs > 0 ? [...rhythm.gapsMs, gapMs].slice(-KEPT_GAPS) : rhythm.gapsMs;
  return { ...rhythm, gapsMs, quietSinceMs: endedMs };
}

/** Keeps a moving average, in which the new time counts for a quarter. */
export function afterMeasuring(rhythm: Rhythm = NO_RHYTHM, what: 'captureMs' | 'wakeMs', tookMs = 0): Rhythm {
  return { ...rhythm, [what]: Math.round(rhythm[what] === 0 ? tookMs : (3 * rhythm[what] + tookMs) / 4) };
}
