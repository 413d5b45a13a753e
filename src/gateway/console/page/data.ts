// Polls the gateway for the data that the page shows.
import type { ZodMiniType } from 'zod/mini';
import { Failure } from '../views.js';

/** Longer than the 25 s for which the gateway holds a poll for a change. */
const REQUEST_TIMEOUT_MS = 40_000;
const RETRY_MS = 3000;

export class GatewayError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export interface Session {
  token: string;
  /** Is called with a poller's error, and with undefined when one of its requests succeeds. */
  report(poller: string, error: unknown): void;
}

type Get = <T>(schema: ZodMiniType<T>, path: string, query?: Record<string, string>) => Promise<T>;
type Step = (get: Get) => Promise<void>;

/** Runs `step` again and again while the tab is visible, at most once in `everyMs`. */
export class Poller {
  #running = new AbortController();

  constructor(private readonly name: string) {}

  start(session: Session, everyMs: number, step: Step): void {
    this.stop();
    this.#running = new AbortController();
    void this.#run(session, everyMs, step, this.#running.signal);
  }

  stop(): void {
    this.#running.abort();
  }

  async #run(session: Session, everyMs: number, step: Step, signal: AbortSignal): Promise<void> {
    const isStopped = (): boolean => signal.aborted;
    const get: Get = async (schema, path, query = {}) => {
      const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ''));
      const response = await fetch(`console/data/${path}?${search.toString()}`, {
        headers: { Authorization: `Bearer ${session.token}` },
        signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]),
      });
      const body: unknown = await response.json();
      signal.throwIfAborted();
      if (!response.ok) {
        const { code, message } = Failure.parse(body).error;
        throw new GatewayError(code, message);
      }
      session.report(this.name, undefined);
      return schema.parse(body);
    };
    while (!isStopped()) {
      let nextMs = performance.now() + everyMs;
      try {
        await step(get);
      } catch (error) {
        if (isStopped()) return;
        session.report(this.name, error);
        nextMs = performance.now() + RETRY_MS;
      }
      await new Promise((resolve) => setTimeout(resolve, nextMs - performance.now()));
      if (document.hidden)
        await new Promise((resolve) =>
          document.addEventListener('visibilitychange', resolve, { once: true }),
        );
    }
  }
}
