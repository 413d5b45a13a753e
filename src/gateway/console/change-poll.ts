// A long poll, so that the console's page hears of a change at once and reads a timeline again only then.
import type { ServerResponse } from 'node:http';
import { TorporError } from '../../../schemas/errors.js';
import type { Torpor } from '../../client/index.js';

/** A poll ends sooner than proxies give up on a silent request. */
const WAIT_MS = 25_000;
/** Each waiting poll holds a consumer on the bus. */
const MAX_WAITING = 256;

export class ChangePoll {
  #waiting = 0;

  constructor(
    private readonly client: Pick<Torpor, 'events'>,
    private readonly closing: AbortSignal,
  ) {}

  /** Waits for an event of the VM after the stream sequence `after`. Returns false if none comes in time. */
  async next(vm: string, after: number, response: ServerResponse): Promise<boolean> {
    if (this.#waiting >= MAX_WAITING)
      throw new TorporError('queue_full', `${MAX_WAITING} consoles are open on this gateway. Close some.`);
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
