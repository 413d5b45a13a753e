import { TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { setLongTimeout } from '../../../schemas/values/duration.js';

/** Each keeps the VM awake until it is released or expires. Their time stands still in a sleeping VM. */
export class Holds {
  readonly #stops = new Map<string, () => void>();
  readonly #onChange: () => void;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  get any(): boolean {
    return this.#stops.size > 0;
  }

  /** Takes it, or renews it. */
  take(key: string, ttlMs: number): void {
    if (ttlMs > LIMITS.holdMs)
      throw new TorporError(
        'invalid_request',
        `A hold lasts at most ${LIMITS.holdMs / 60_000}m. Renew it to stay awake longer.`,
      );
    if (!this.#stops.has(key) && this.#stops.size >= LIMITS.holds)
      throw new TorporError('queue_full', `A VM has at most ${LIMITS.holds} holds. Release one first.`);
    this.#stops.get(key)?.();
    this.#stops.set(
      key,
      setLongTimeout(
        ttlMs,
        () => {
          this.release(key);
        },
        { keepsProcess: false },
      ),
    );
    this.#onChange();
  }

  release(key: string): void {
    this.#stops.get(key)?.();
    this.#stops.delete(key);
    this.#onChange();
  }
}
