import { setLongTimeout } from '../../../schemas/values/duration.js';
import type { CancelReason } from './turns.js';

const ACK_WAIT_MS = 10_000;

export interface Resume {
  type: 'resume';
  token: string;
  counter: number;
  reason: string;
  asleepMs: number;
}

type Notice =
  | Resume
  | { type: 'suspend'; reason: string }
  | { type: 'cancel'; id: string; reason: CancelReason }
  | { type: 'secrets'; names: string[] };

/** An open `GET /lifecycle`. */
interface Listener {
  acknowledges: boolean;
  send(notice: Notice & { ack?: string }): void;
}

/** Tells the agent's listeners what happens to their VM. */
export class Notices {
  readonly #onResumed: () => void;
  readonly #listeners = new Set<Listener>();
  readonly #awaited = new Map<string, { listener: Listener; isResume: boolean; end: () => void }>();
  /** For an agent that starts after the restore. */
  #unheard: Resume | undefined;
  #count = 0;

  constructor(onResumed: () => void) {
    this.#onResumed = onResumed;
  }

  get isResuming(): boolean {
    return [...this.#awaited.values()].some(({ isResume }) => isResume);
  }

  /** Returns the function that ends it. */
  listen(listener: Listener): () => void {
    this.#listeners.add(listener);
    if (this.#unheard && listener.acknowledges) void this.#ask(listener, this.#unheard);
    return () => {
      this.#listeners.delete(listener);
      for (const awaited of this.#awaited.values()) if (awaited.listener === listener) awaited.end();
    };
  }

  /** Returns whether anyone listens. */
  tell(notice: Notice): boolean {
    for (const listener of this.#listeners) listener.send(notice);
    return this.#listeners.size > 0;
  }

  /** Settles when each listener has acknowledged it, has gone or has had its time. */
  async announce(notice: Notice): Promise<void> {
    if (notice.type === 'resume') this.#unheard = notice;
    await Promise.all([...this.#listeners].map((listener) => this.#ask(listener, notice)));
  }

  forgetUnheard(): void {
    this.#unheard = undefined;
  }

  acknowledge(ack: string): void {
    const awaited = this.#awaited.get(ack);
    if (awaited?.isResume) this.#unheard = undefined;
    awaited?.end();
  }

  #ask(listener: Listener, notice: Notice): Promise<void> {
    if (!listener.acknowledges) {
      listener.send(notice);
      return Promise.resolve();
    }
    const ack = String(++this.#count);
    return new Promise((resolve) => {
      const end = (): void => {
        stop();
        this.#awaited.delete(ack);
        resolve();
        this.#onResumed();
      };
      const stop = setLongTimeout(ACK_WAIT_MS, end);
      this.#awaited.set(ack, { listener, isResume: notice.type === 'resume', end });
      listener.send({ ...notice, ack });
    });
  }
}
