// A long poll, so that a page hears of a change at once and reads a timeline again only then.
import type { ServerResponse } from 'node:http';
import { TorporError } from '../../../schemas/errors.js';
import type { Torpor } from '../../client/index.js';

/** Less than proxies allow a silent request. */
const WAIT_MS = 25_000;
/** Each holds a consumer on the bus. */
const MOST_WAITING = 256;

export class Changes {
  #waiting = 0;

  constructor(
    private readonly client: Torpor,
    private readonly closing: AbortSignal,
  ) {}

  /** False if the VM has no event after that place before the wait is over. */
  async next(vm: string, after: number, response: ServerResponse): Promise<boolean> {
    if (this.#waiting >= MOST_WAITING)
      throw new TorporError('queue_full', `${MOST_WAITING} consoles are open on this gateway. Close some.`);
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const timer = setTimeout(end, WAIT_MS);
    response.once('close', end);
    this.closing.addEventListener('abort', end);
    this.#waiting++;
    const events = this.client.events({ vm, after, follow: true, signal: ending.signal });
    try {
      return (await events.next()).done !== true;
    } finally {
      this.#waiting--;
      this.closing.removeEventListener('abort', end);
      clearTimeout(timer);
      await events.return(undefined);
    }
  }
}
