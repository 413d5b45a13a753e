import type { Semaphore } from 'async-mutex';
import { setLongTimeout } from '../../../schemas/values/duration.js';

/** A slot is released after this long anyway, so that a slow guest cannot block other restores. */
const MAX_HOLD_MS = 10_000;

/** Waits until this host may start another restore. Returns the function that releases the slot. */
export async function takeRestoreSlot(slots: Semaphore): Promise<() => void> {
  const [, release] = await slots.acquire();
  const cancelTimer = setLongTimeout(MAX_HOLD_MS, release);
  return () => {
    cancelTimer();
    release();
  };
}
