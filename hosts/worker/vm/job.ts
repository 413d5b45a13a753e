import type { Doorbell } from './doorbell.js';

/** Work that runs beside an actor's loop. It changes nothing itself: it rings, and the loop acts on its result. */
export class Job<T> {
  readonly settled: Promise<PromiseSettledResult<T>>;
  /** Undefined until the work has ended. */
  result: PromiseSettledResult<T> | undefined;

  constructor(work: Promise<T>, doorbell: Doorbell) {
    this.settled = Promise.allSettled([work]).then(([result]) => {
      this.result = result;
      doorbell.ring();
      return result;
    });
  }
}
