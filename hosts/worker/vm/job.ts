import type { Alarm } from './alarm.js';

type JobOutcome<T> = { ok: true; value: T } | { ok: false; error: unknown };

/** Work beside an actor's loop. It changes nothing itself: the loop finds its outcome and acts on it. */
export class Job<T> {
  readonly settled: Promise<JobOutcome<T>>;
  #outcome: JobOutcome<T> | undefined;

  constructor(work: Promise<T>, alarm: Alarm) {
    this.settled = work
      .then<JobOutcome<T>, JobOutcome<T>>(
        (value) => ({ ok: true, value }),
        (error: unknown) => ({ ok: false, error }),
      )
      .then((outcome) => {
        this.#outcome = outcome;
        alarm.ring();
        return outcome;
      });
  }

  get outcome(): JobOutcome<T> | undefined {
    return this.#outcome;
  }
}
