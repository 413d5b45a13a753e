import { TorporError } from '../../../schemas/errors.js';

/** Something that all requests in progress share. */
export class Budget {
  readonly #most: number;
  readonly #what: string;
  #taken = 0;

  constructor(most: number, what: string) {
    this.#most = most;
    this.#what = what;
  }

  /** Gives the function that returns it. */
  take(amount: number): () => void {
    if (this.#taken + amount > this.#most)
      throw new TorporError(
        'queue_full',
        `The gateway holds its limit of ${this.#most} ${this.#what}. Try again soon, or run another gateway.`,
      );
    this.#taken += amount;
    return () => {
      this.#taken -= amount;
    };
  }
}
