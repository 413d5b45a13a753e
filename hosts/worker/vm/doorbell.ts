import { setLongTimeout } from '../../../schemas/values/duration.js';

/** Wakes a loop that waits for work. A ring while the loop is busy is kept for its next wait. */
export class Doorbell {
  rung = false;
  #wake: (() => void) | undefined;

  readonly ring = (): void => {
    this.rung = true;
    this.#wake?.();
  };

  /** Call `reset()` before looking for work, so that no ring is missed. */
  reset(): void {
    this.rung = false;
  }

  /** Returns at the next ring, or at `untilMs` on the monotonic clock. */
  async wait(untilMs: number): Promise<void> {
    if (this.rung) return;
    const cancel = setLongTimeout(untilMs - performance.now(), this.ring);
    await new Promise<void>((resolve) => (this.#wake = resolve));
    this.#wake = undefined;
    cancel();
  }
}
