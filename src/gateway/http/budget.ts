import { TorporError } from '../../../schemas/errors.js';

/** A limit that all requests in progress share, such as the bytes of their bodies or the number of open streams. */
export class Budget {
  #inUse = 0;

  constructor(
    private readonly limit: number,
    private readonly unit: string,
  ) {}

  /** Reserves `amount`, or throws `queue_full`. Returns the function that releases the amount. */
  take(amount: number): () => void {
    if (this.#inUse + amount > this.limit)
      throw new TorporError(
        'queue_full',
        `The gateway holds its limit of ${this.limit} ${this.unit}. Try again soon, or run another gateway.`,
      );
    this.#inUse += amount;
    return () => void (this.#inUse -= amount);
  }
}
