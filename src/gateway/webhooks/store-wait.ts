// Limits how long a webhook waits for the bus, so that the sender gets a 503 before it gives up.
import pTimeout from 'p-timeout';
import { TorporError, toTorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Torpor } from '../../client/index.js';
import { HttpError } from '../errors.js';

// Slack allows 3 s in all. GitHub, which sends the large bodies, allows 10 s.
const WAIT_S = 2;
const LARGE_WAIT_S = 8;

/** Runs `store`, which puts `bytes` on the bus. Its signal is aborted when the time is up. */
export async function withinStoreWait<T>(
  client: Pick<Torpor, 'isConnected'>,
  bytes: number,
  store: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const seconds = bytes > MIB ? LARGE_WAIT_S : WAIT_S;
  const giveUp = new AbortController();
  const fallback = (): never => {
    const message = `The bus did not confirm the event within ${seconds}s. Send it again.`;
    throw new TorporError('bus_unavailable', message);
  };
  try {
    if (!client.isConnected)
      throw new TorporError(
        'bus_unavailable',
        'The bus is away, and the event was not stored. Send it again.',
      );
    return await pTimeout(store(giveUp.signal), { milliseconds: seconds * 1000, fallback });
  } catch (thrown) {
    const error = toTorporError(thrown, 'bus_unavailable');
    giveUp.abort(error);
    if (!error.retryable) throw error;
    // Every sender retries after a 503.
    throw new HttpError(503, error.code === 'queue_full' ? 'queue_full' : 'bus_unavailable', error.message);
  }
}
