import type { LimitFunction } from 'p-limit';
import { after } from '../../../schemas/values/duration.js';

/** A guest that is slow to answer keeps its slot for no longer than this. */
const LONGEST_MS = 10_000;

/** Waits for a turn, and gives the function that ends it. */
export function takeSlot(slots: LimitFunction): Promise<() => void> {
  return new Promise((taken) => {
    void slots(
      () =>
        new Promise<void>((free) => {
          const stop = after(LONGEST_MS, free);
          taken(() => {
            stop();
            free();
          });
        }),
    );
  });
}
