import { z } from 'zod';

const DAY_MS = 86_400_000;

/** Longest first, which is the order in which a duration must give its units. */
const UNITS = [
  { unitMs: 7 * DAY_MS, names: ['w', 'wk', 'wks', 'week', 'weeks'] },
  { unitMs: DAY_MS, names: ['d', 'day', 'days'] },
  { unitMs: 3_600_000, names: ['h', 'hr', 'hrs', 'hour', 'hours'] },
  { unitMs: 60_000, names: ['m', 'min', 'mins', 'minute', 'minutes'] },
  { unitMs: 1000, names: ['s', 'sec', 'secs', 'second', 'seconds'] },
  { unitMs: 1, names: ['ms', 'msec', 'msecs', 'millisecond', 'milliseconds'] },
] as const;
const UNIT_MS = new Map<string, number>(
  UNITS.flatMap(({ unitMs, names }) => names.map((name) => [name, unitMs] as const)),
);

const MAX_CHARACTERS = 100;
const PART = /(\d+(?:\.\d+)?|\.\d+)\s*([wdhmsWDHMS][A-Za-z]*)/g;
/** The form in which durations are stored and shown, such as `90m`. Every release can read it. */
const STORED_FORM = /^\d{1,9}(\.\d{1,3})?(ms|s|m|h|d)$/;
const MAX_COUNT = 999_999_999;

/** A schema for a duration such as `90s`, `1h30m` or `2 weeks`. It also accepts `never` and `word`. */
export function durationOr(word = 'never'): z.ZodString {
  const words = [...new Set(['never', word])];
  const hint = `use a duration such as "500ms", "30s", "1h30m", "7d" or "${words.join('" or "')}"`;
  const error = ({ input }: { input?: unknown }): string => `${hint}${explainMistake(input)}`;
  // JSON Schema's patterns have no flags, so the pattern lists each letter in both cases.
  const anyCase = (text: string): string => text.replace(/[a-z]/g, (it) => `[${it}${it.toUpperCase()}]`);
  const parts = `${PART.source}(,?(\\s+${anyCase('and')}\\s)?\\s*${PART.source})*`;
  return z
    .string({ error })
    .max(MAX_CHARACTERS, { error: `a duration has at most ${MAX_CHARACTERS} characters`, abort: true })
    .regex(new RegExp(`^\\s*(${words.map(anyCase).join('|')}|${parts})\\s*$`), { error, abort: true })
    .refine(isUnambiguous, { error, abort: true })
    .overwrite(toStoredForm);
}

export function aboveZero(duration: z.ZodString): z.ZodString {
  return duration.refine((text) => !/^[0.]+[a-z]+$/.test(text), 'must be above zero');
}

export const Duration = durationOr();
export const PositiveDuration = aboveZero(Duration);

/** Converts a valid duration to milliseconds. `never` is Infinity, and a fraction of a millisecond is rounded up. */
export function durationMs(duration: string): number {
  const parts = partsOf(duration);
  if (parts.length === 0) return /^\s*never\s*$/i.test(duration) ? Infinity : NaN;
  const totalMs = parts.reduce((sum, { count, unitMs }) => sum + count * unitMs, 0);
  // 15 digits drop the floating-point error, by which 1.1 hours would round up to 3,960,001 ms.
  return Number.isInteger(totalMs) ? totalMs : Math.ceil(Number(totalMs.toPrecision(15)));
}

/** `unitMs` is NaN for an unknown unit. */
function partsOf(text: string): { count: number; unitMs: number }[] {
  return [...text.matchAll(PART)].map(([, count, unit = '']) => ({
    count: Number(count),
    unitMs: UNIT_MS.get(unit.toLowerCase()) ?? NaN,
  }));
}

/** Other programs read `1M`, and the `m` of `1m 2d`, as a month. */
const LONE_CAPITAL_M = /^\s*[\d.]+\s*M\s*$/;

function isUnambiguous(text: string): boolean {
  const units = partsOf(text).map(({ unitMs }) => unitMs);
  return !LONE_CAPITAL_M.test(text) && units.every((unit, index) => unit < (units[index - 1] ?? Infinity));
}

/** Explains a common mistake in a duration, for the error message. */
function explainMistake(input: unknown): string {
  const text = typeof input === 'string' || typeof input === 'number' ? String(input) : '';
  if (LONE_CAPITAL_M.test(text)) return ' ("M" could be minutes or months, so write "m", or use days)';
  if (/\d\s*(mos?|months?|y|yrs?|years?)(?![a-z])/i.test(text))
    return ' (months and years differ in length, so use days or weeks)';
  if (/\d,\d/.test(text)) return ' (write a decimal with a point, and no comma in a number)';
  if (/\d\s*$/.test(text)) return ' (each number needs a unit)';
  const units = partsOf(text).map(({ unitMs }) => unitMs);
  const isOutOfOrder = units.some((unit, index) => unit >= (units[index - 1] ?? Infinity));
  return isOutOfOrder ? ' (give each unit once, with the longest first)' : '';
}

/** `1h30m` becomes `90m`. Over 31 years (nine digits of seconds), it may be rounded up to days. */
function toStoredForm(written: string): string {
  const text = written.trim().toLowerCase();
  if (STORED_FORM.test(text) || !/\d/.test(text)) return text;
  const totalMs = durationMs(text);
  if (totalMs === 0) return '0s';
  for (const { unitMs, names } of UNITS.slice(1))
    if (totalMs % unitMs === 0 && totalMs / unitMs <= MAX_COUNT) return `${totalMs / unitMs}${names[0]}`;
  if (totalMs / 1000 <= MAX_COUNT) return `${totalMs / 1000}s`;
  return `${Math.min(Math.ceil(totalMs / DAY_MS), MAX_COUNT)}d`;
}

/** For JSON, which has no Infinity: `never` is null. */
export function durationMsOrNull(duration: string): number | null {
  return duration === 'never' ? null : durationMs(duration);
}

/** A thousand years. A later date could not be written. */
const LONGEST_MS = 365_000 * DAY_MS;

/** The wall-clock time at which a duration ends, or undefined if it never does. */
export function endMs(startMs: number, duration = 'never'): number | undefined {
  return durationMs(duration) > LONGEST_MS ? undefined : Math.round(startMs + durationMs(duration));
}

export function toTime(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : new Date(ms).toISOString();
}

export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** A timer for any delay: `setTimeout` fires at once for one over 24 days. Returns a function that cancels the timer. */
export function setLongTimeout(
  delayMs: number,
  callback: () => void,
  { keepsProcess = true } = {},
): () => void {
  let timer: NodeJS.Timeout;
  const arm = (leftMs: number): void => {
    timer =
      leftMs > LONGEST_TIMER_MS
        ? setTimeout(arm, LONGEST_TIMER_MS, leftMs - LONGEST_TIMER_MS)
        : setTimeout(callback, Math.max(0, leftMs));
    if (!keepsProcess) timer.unref();
  };
  arm(delayMs);
  return () => clearTimeout(timer);
}
