import { setTimeout } from 'node:timers/promises';

/** Calls `check` until it returns a truthy value, and returns that value. Returns undefined after `timeoutMs`. */
export async function pollUntil<T>(
  check: () => Promise<T | false | undefined>,
  { intervalMs, timeoutMs }: { intervalMs: number; timeoutMs: number },
): Promise<T | undefined> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (performance.now() > deadline) return undefined;
    await setTimeout(intervalMs);
  }
}
