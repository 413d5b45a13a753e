import { setTimeout } from 'node:timers/promises';

/** Polls until `condition` gives something truthy, and returns that. */
export async function until(what, condition, timeoutMs = 90_000) {
  for (const deadline = performance.now() + timeoutMs; performance.now() < deadline; await setTimeout(50)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`Gave up waiting until ${what}.`);
}

export function range(count) {
  return Array.from({ length: count }, (_, index) => index + 1);
}
