import type { Timings } from '../../../schemas/events/events.js';

/** Times the phases of a restore or a capture, for the `timings` of its event. */
export class Stopwatch {
  readonly #startMs = performance.now();
  readonly #laps: Timings = {};
  #lapStartMs = this.#startMs;

  lap(phase: string): void {
    const nowMs = performance.now();
    this.#laps[`${phase}Ms`] = tenths(nowMs - this.#lapStartMs);
    this.#lapStartMs = nowMs;
  }

  get timings(): Timings {
    return { ...this.#laps, totalMs: tenths(this.#lapStartMs - this.#startMs) };
  }
}

function tenths(ms: number): number {
  return Math.round(ms * 10) / 10;
}
