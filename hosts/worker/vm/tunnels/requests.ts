import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { AttributedRequest, TunnelResponse } from '../../../../schemas/tunnel/control.js';
import type { TunnelAnswer } from '../../../../src/lifecycle/tunnel-answers.js';
import type { Doorbell } from '../doorbell.js';

/** After this long a request is answered with `again`. */
export const REQUEST_WAIT_MS = 2000;
/** A request counts for this long after its `again`, so that its VM keeps its place in the queue for memory. */
const REPEAT_WITHIN_MS = 2000;
const MAX_WAITING = 4 * LIMITS.tunnels;

interface Waiting {
  request: AttributedRequest;
  /** Undefined once the request has been answered with `again`. */
  reply: ((answer: TunnelAnswer) => void) | undefined;
  timer: NodeJS.Timeout;
}

export function needsMachine(request: AttributedRequest): boolean {
  return request.op === 'open' || (request.op === 'resume' && request.wake);
}

/** The requests that wait for the actor's loop. Each tunnel has at most one, which is its latest. */
export class WaitingRequests {
  readonly #byId = new Map<string, Waiting>();

  constructor(private readonly doorbell: Doorbell) {}

  get all(): AttributedRequest[] {
    return [...this.#byId.values()].map(({ request }) => request);
  }

  /** Whether the tunnel's client would hear an answer that is given now. */
  isAwaited(id: string): boolean {
    return this.#byId.get(id)?.reply !== undefined;
  }

  add(request: AttributedRequest): Promise<TunnelResponse['state']> {
    this.answer(this.#byId.get(request.id)?.request, 'again');
    if (this.#byId.size >= MAX_WAITING)
      throw new TorporError('queue_full', `${MAX_WAITING} tunnels wait for this VM. Try again later.`);
    return new Promise((resolve, reject) => {
      const waiting: Waiting = {
        request,
        reply: (answer) => (answer instanceof TorporError ? reject(answer) : resolve(answer)),
        timer: setTimeout(() => this.#putOff(waiting), REQUEST_WAIT_MS),
      };
      this.#byId.set(request.id, waiting);
      this.doorbell.ring();
    });
  }

  /** Does nothing if a later request has taken this one's place. That one gets its own answer. */
  answer(request: AttributedRequest | undefined, answer: TunnelAnswer): void {
    const waiting = request && this.#byId.get(request.id);
    if (!waiting || waiting.request !== request) return;
    clearTimeout(waiting.timer);
    this.#byId.delete(request.id);
    waiting.reply?.(answer);
  }

  #putOff(waiting: Waiting): void {
    waiting.reply?.('again');
    waiting.reply = undefined;
    waiting.timer = setTimeout(() => {
      this.#byId.delete(waiting.request.id);
      this.doorbell.ring();
    }, REPEAT_WITHIN_MS);
  }
}
