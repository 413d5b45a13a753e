import { z } from 'zod';

const DAY_MS = 86_400_000;

/** From the longest to the shortest, which is the order that a duration has them in. */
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

const MOST_CHARACTERS = 100;
const PART = /(\d+(?:\.\d+)?|\.\d+)\s*([wdhmsWDHMS][A-Za-z]*)/g;
/** What records hold and answers show, however a duration was written. Every client and host can read it. */
const STORED_FORM = /^\d{1,9}(\.\d{1,3})?(ms|s|m|h|d)$/;
const MOST_COUNT = 999_999_999;

/** A duration such as `90s`, `1h30m` or `2 weeks`, or else one word with a meaning of its own. */
export function durationOr(word = 'never'): z.ZodString {
  const words = [...new Set(['never', word])];
  const hint = `use a duration such as "500ms", "30s", "1h30m", "7d" or "${words.join('" or "')}"`;
  const error = ({ input }: { input?: unknown }): string => `${hint}${noteOn(input)}`;
  // JSON Schema's patterns have no flags, so each letter is there in both cases.
  const anyCase = (text: string): string => text.replace(/[a-z]/g, (it) => `[${it}${it.toUpperCase()}]`);
  const parts = `${PART.source}(,?(\\s+${anyCase('and')}\\s)?\\s*${PART.source})*`;
  return z
    .string({ error })
    .max(MOST_CHARACTERS, { error: `a duration has at most ${MOST_CHARACTERS} characters`, abort: true })
    .regex(new RegExp(`^\\s*(${words.map(anyCase).join('|')}|${parts})\\s*$`), { error, abort: true })
    .refine(isUnambiguous, { error, abort: true })
    .overwrite(toStoredForm);
}

export function aboveZero(duration: z.ZodString): z.ZodString {
  return duration.refine((text) => !/^[0.]+[a-z]+$/.test(text), 'must be above zero');
}

export const Duration = durationOr();
export const PositiveDuration = aboveZero(Duration);

/** Takes what `Duration` accepts. `never` is Infinity, and a fraction of a millisecond is rounded up. */
export function durationMs(duration: string): number {
  const parts = partsOf(duration);
  if (parts.length === 0) return /^\s*never\s*$/i.test(duration) ? Infinity : NaN;
  const totalMs = parts.reduce((sum, { count, unitMs }) => sum + count * unitMs, 0);
  // In binary, 1.1 hours is a little over 3,960,000 ms.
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

/** Says why a likely attempt at a duration is not one. */
function noteOn(input: unknown): string {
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

/** `1h30m` becomes `90m`. What takes over nine digits even in seconds, which is 31 years, is rounded up to days. */
function toStoredForm(written: string): string {
  const text = written.trim().toLowerCase();
  if (STORED_FORM.test(text) || !/\d/.test(text)) return text;
  const totalMs = durationMs(text);
  if (totalMs === 0) return '0s';
  for (const { unitMs, names } of UNITS.slice(1))
    if (totalMs % unitMs === 0 && totalMs / unitMs <= MOST_COUNT) return `${totalMs / unitMs}${names[0]}`;
  if (totalMs / 1000 <= MOST_COUNT) return `${totalMs / 1000}s`;
  return `${Math.min(Math.ceil(totalMs / DAY_MS), MOST_COUNT)}d`;
}

/** For JSON, which has no Infinity: `never` is null. */
export function durationMsOrNull(duration: string): number | null {
  return duration === 'never' ? null : durationMs(duration);
}

/** A thousand years. A later date could not be written. */
const LONGEST_MS = 365_000 * DAY_MS;

/** On the wall clock. Undefined is never. */
export function endMs(startMs: number, duration = 'never'): number | undefined {
  return durationMs(duration) > LONGEST_MS ? undefined : Math.round(startMs + durationMs(duration));
}

export function toTime(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : new Date(ms).toISOString();
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** `setTimeout` for any length: Node's own fires at once beyond 24 days. Returns its cancellation. */
export function after(delayMs: number, callback: () => void, { keepsProcess = true } = {}): () => void {
  let timer: NodeJS.Timeout;
  const arm = (leftMs: number): void => {
    timer =
      leftMs > LONGEST_TIMER_MS
        ? setTimeout(arm, LONGEST_TIMER_MS, leftMs - LONGEST_TIMER_MS)
        : setTimeout(callback, Math.max(0, leftMs));
    if (!keepsProcess) timer.unref();
  };
  arm(delayMs);
  return () => {
    clearTimeout(timer);
  };
}
