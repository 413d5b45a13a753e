import { TorporError } from '../../../schemas/errors.js';

/** Something that all requests in progress share. */
export class Budget {
  #taken = 0;

  constructor(
    private readonly most: number,
    private readonly what: string,
  ) {}

  /** Gives the function that returns it. */
  take(amount: number): () => void {
    if (this.#taken + amount > this.most)
      throw new TorporError(
        'queue_full',
        `The gateway holds its limit of ${this.most} ${this.what}. Try again soon, or run another gateway.`,
      );
    this.#taken += amount;
    return () => {
      this.#taken -= amount;
    };
  }
}
