import { z } from 'zod';

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const Unit = z.enum(['ms', 's', 'm', 'h', 'd']);

/** A duration, or else one word with a meaning of its own. */
export function durationOr(word = 'never'): z.ZodString {
  const more = word === 'never' ? '' : `, or "${word}"`;
  return z
    .string()
    .regex(
      new RegExp(`^(never|${more && `${word}|`}\\d{1,9}(\\.\\d{1,3})?(ms|s|m|h|d))$`),
      `use a duration such as "500ms", "30s", "5m", "7d" or "never"${more}`,
    );
}

export function aboveZero(duration: z.ZodString): z.ZodString {
  return duration.refine((text) => !/^[0.]+[a-z]+$/.test(text), 'must be above zero');
}

export const Duration = durationOr();
export const PositiveDuration = aboveZero(Duration);

/** `never` is Infinity. */
export function durationMs(duration: string): number {
  if (duration === 'never') return Infinity;
  return Math.ceil(Number.parseFloat(duration) * UNIT_MS[Unit.parse(duration.replace(/^[\d.]+/, ''))]);
}

/** For JSON, which has no Infinity: `never` is null. */
export function durationMsOrNull(duration: string): number | null {
  return duration === 'never' ? null : durationMs(duration);
}

/** A thousand years. A later date could not be written. */
const LONGEST_MS = 365_000 * 86_400_000;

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
