import { setTimeout } from 'node:timers/promises';

/** How many times slower than plain emulation this machine may be. */
export const PATIENCE = Number(process.env.TORPOR_TEST_PATIENCE ?? 1);

/** Polls until `condition` gives something truthy, and returns that. */
export async function until(what, condition, timeoutMs = 90_000 * PATIENCE) {
  for (const deadline = performance.now() + timeoutMs; performance.now() < deadline; await setTimeout(50)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`Gave up waiting until ${what}.`);
}

export function range(count) {
  return Array.from({ length: count }, (_, index) => index + 1);
}
