import { after } from '../../../schemas/values/duration.js';

/** Wakes an actor's loop. A ring while the loop is busy is kept for its next wait. */
export class Alarm {
  #rung = false;
  #wake: (() => void) | undefined;

  get rung(): boolean {
    return this.#rung;
  }

  readonly ring = (): void => {
    this.#rung = true;
    this.#wake?.();
  };

  /** Call before looking at what there is to do. */
  reset(): void {
    this.#rung = false;
  }

  async wait(untilMs: number): Promise<void> {
    if (this.#rung) return;
    const cancel = after(untilMs - performance.now(), this.ring);
    await new Promise<void>((resolve) => (this.#wake = resolve));
    this.#wake = undefined;
    cancel();
  }
}
