import { TorporError } from '../../../schemas/errors.js';

/** A limit that all requests in progress share, such as the bytes of their bodies or the number of open streams. */
export class Budget {
  #taken = 0;

  constructor(
    private readonly limit: number,
    private readonly unit: string,
  ) {}

  /** Reserves `amount`, or throws `queue_full`. Returns the function that releases the amount. */
  take(amount: number): () => void {
    if (this.#taken + amount > this.limit)
      throw new TorporError(
        'queue_full',
        `The gateway holds its limit of ${this.limit} ${this.unit}. Try again soon, or run another gateway.`,
      );
    this.#taken += amount;
    return () => void (this.#taken -= amount);
  }
}
