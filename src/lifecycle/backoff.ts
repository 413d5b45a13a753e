const FIRST_MS = 250;
const LONGEST_MS = 15_000;

/** When to try again something that keeps failing. */
export class Backoff {
  readyAtMs = 0;
  #failures = 0;

  /** Returns how long to wait. */
  fail(nowMs: number): number {
    const delayMs = Math.min(FIRST_MS * 2 ** this.#failures++, LONGEST_MS);
    this.readyAtMs = nowMs + delayMs;
    return delayMs;
  }

  reset(): void {
    this.#failures = 0;
    this.readyAtMs = 0;
  }
}
